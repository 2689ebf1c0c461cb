"""The code that a GPU trains with, held to Detectron2's on a CPU."""

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.proposal_generator.proposal_utils import find_top_rpn_proposals
from detectron2.modeling.sampling import subsample_labels
from detectron2.structures import Boxes, pairwise_iou
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.literal import with_stock_heads
from benchmarks.networks import make_batch
from c_afbifpn.modeling import batched

from ..support import C_AFBIFPN, FROM_SCRATCH, small_config

SEEDS, COUNTS = st.integers(0, 999), st.lists(st.integers(0, 9), min_size=3, max_size=3)


def random_boxes(*shape):
    """On a coarse grid, so that overlaps tie and fall on the thresholds."""
    start = torch.randint(-2, 8, (*shape, 2)) * 4.0
    return torch.cat([start, start + torch.randint(1, 6, (*shape, 2)) * 4], -1)


@given(SEEDS, COUNTS, COUNTS, st.booleans(), st.sampled_from([1, 1 << 25]))
def test_matches_equal_the_matchers(seed, objects, candidates, low_quality, max_pairs):
    torch.manual_seed(seed)
    matcher = Matcher([0.25, 0.5], [0, -1, 1], low_quality)
    truth, boxes = [random_boxes(n) for n in objects], [random_boxes(n + 1) for n in candidates]
    if low_quality:  # as for anchors, which need no padding
        boxes = [boxes[0]] * 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batched, "MAX_PAIRS", max_pairs)
        results = batched.match(matcher, batched.pad(truth), batched.pad(boxes))
    for true, own, matches, labels in zip(truth, boxes, *results, strict=True):
        expected = matcher(pairwise_iou(Boxes(true), Boxes(own)))
        assert [x[: len(own)].tolist() for x in (matches, labels)] == [x.tolist() for x in expected]
        assert (labels[len(own) :] == -1).all()


@given(SEEDS, st.integers(1, 40), st.floats(0, 1))
def test_samples_have_the_stock_counts(seed, count, fraction):
    torch.manual_seed(seed)
    labels = torch.multinomial(torch.rand(4, 3) ** 3, 30, replacement=True) - 1
    for before, after in zip(labels, batched.sample(labels, count, fraction), strict=True):
        expected = subsample_labels(before, count, fraction, 0)
        assert [(after == label).sum() for label in (1, 0)] == list(map(len, expected))
        assert ((after == before) | (after == -1)).all()


def test_every_candidate_is_as_likely_to_be_drawn():
    labels = torch.tensor([1] * 4 + [0] * 8).expand(4000, -1)
    shares = (batched.sample(labels, 4, 0.5) >= 0).float().mean(0)
    assert shares.tolist() == pytest.approx([2 / 4] * 4 + [2 / 8] * 8, abs=0.03)


@given(SEEDS, st.sampled_from([0.125, 0.25, 0.75]), st.integers(1, 90), st.sampled_from([0, 4]))
def test_proposals_equal_the_stock_ones(seed, threshold, limit, min_side):
    torch.manual_seed(seed)
    boxes = [random_boxes(2, count) for count in (60, 15, 1)]
    scores = [torch.randn(x.shape[:2]) for x in boxes]
    common = scores, [(40, 24), (20, 36)], threshold, 40, limit, min_side
    stock = find_top_rpn_proposals(boxes, *common, training=True)
    for a, b in zip(batched.top_proposals(torch.cat(boxes, 1), *common), stock, strict=True):
        assert a.proposal_boxes.tensor.equal(b.proposal_boxes.tensor)
        assert a.objectness_logits.equal(b.objectness_logits)


def test_nms_settles_a_long_chain():
    """Each box overlaps only the next, so every other one stays, and a pass settles one."""
    boxes = torch.tensor([[[x, 0.0, x + 3, 1] for x in range(0, 60, 2)]])
    keep = batched.nms(boxes, torch.ones(1, 30, dtype=torch.bool), 0.1)
    assert keep[0].tolist() == [True, False] * 15


@pytest.mark.parametrize("name", [C_AFBIFPN, "SSDD/ship_lite.yaml"])
@pytest.mark.parametrize("with_objects", [0, 2])
def test_losses_equal_the_stock_heads_where_all_is_sampled(name, with_objects, monkeypatch):
    monkeypatch.setattr(batched, "pays_on", lambda _: True)
    everything = [f"MODEL.{head}.BATCH_SIZE_PER_IMAGE" for head in ("RPN", "ROI_HEADS")]
    cfg = small_config(name, *FROM_SCRATCH, everything[0], 9999, everything[1], 9999)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = 3
    ours, stock = build_model(cfg), build_model(with_stock_heads(cfg))
    stock.load_state_dict(ours.state_dict())
    batch = make_batch(cfg, 64, 96, 1) + make_batch(cfg, 90, 70, 2)
    for i, item in enumerate(batch):
        item["instances"].gt_classes = torch.randint(3, [len(item["instances"])])
        item["instances"] = item["instances"][: 9 * (i < with_objects)]
    results = []
    for model in (ours, stock):
        with EventStorage() as storage:
            losses = model(batch)
        results.append((losses, {key: value for key, (value, _) in storage.latest().items()}))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-6)
