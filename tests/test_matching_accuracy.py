from benchmarks.matching import opensarship, ours, score


def test_opensarship_is_named_rightly(datasets):
    counts = score(opensarship(range(4)), ours)
    assert counts["right"] >= 0.97 * counts["heard"] > 600
    assert counts["wrong"] + counts["named"] <= 0.01 * counts["heard"]
    assert counts["unmatched"] >= 0.9 * counts["silent"]
