import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c_afbifpn import match
from c_afbifpn.errors import InputWarning, UserError
from c_afbifpn.maritime.ais import KNOT

from .fleet import at, report, seen, write_table


@pytest.fixture
def ais(tmp_path):
    return lambda *rows: write_table(tmp_path / "ais.csv", rows)


@pytest.mark.parametrize("origin", [(3, 54), (179.99, -17), (20, 82)])
def test_a_track_is_moved_to_the_moment_of_the_image(origin, ais):
    """One ship is last heard at the place where another is at that moment."""
    rows = [
        report(1, at(0, -3000, origin), -400, 7.5 / KNOT, 0, "NORTHBOUND", 150),
        report(2, at(0, -6000, origin), -400, 7.5 / KNOT, 0),
    ]
    found = match(seen(at(0, 0, origin), at(0, -3000, origin)), ais(*rows))
    assert (found.mmsi.tolist(), found.ais_name.tolist()) == ([1, 2], ["NORTHBOUND", ""])
    assert (found.ais_length_m[0], found.ais_age_s[0]) == (150, 400)
    assert found.ais_distance_m.max() < 20


@pytest.mark.parametrize("stated", [True, False])
def test_a_turn_is_followed_with_or_without_speeds(stated, ais):
    def circling(seconds):
        angle = seconds * 5 / 1000
        motion = (5 / KNOT, np.degrees(-angle) % 360) if stated else (102.3, 360)
        return report(1, at(1000 * np.cos(angle), 1000 * np.sin(angle)), seconds, *motion)

    found = match(seen(at(1000, 0), look_deg=[90]), ais(*map(circling, range(-450, 500, 180))))
    assert found.ais_distance_m < 25  # The straight line passes 100 m off.


@pytest.mark.parametrize("look", [80, 280, np.nan])
def test_the_azimuth_shift_tells_passing_ships_apart(look, ais):
    """At 7 m/s, each is drawn nearly where the other is: the eastbound one 480 m to the south."""
    rows = [report(1, at(0, 240), 0, 7 / KNOT, 90), report(2, at(0, -240), 0, 7 / KNOT, 270)]
    east = -85 if look == 280 else 85
    found = match(seen(at(east, -240), at(-east, 240), look_deg=[look] * 2), ais(*rows))
    assert found.mmsi.tolist() == [1, 2]
    assert found.ais_distance_m.max() < 60


def test_lengths_tell_neighbours_apart_and_a_name_is_given_once(ais):
    path = ais(report(1, at(0, 0), length=30), report(2, at(50, 0), length=200))
    found = match(seen(at(15, 0), at(35, 0), at(25, 300), length_m=[210, 35, 200]), path)
    assert found.mmsi.tolist() == [2, 1, 0]
    assert found.status.tolist() == ["matched", "matched", "unmatched"]


def test_a_glitch_does_not_pull_a_ship_away(ais):
    path = ais(report(1, at(0, 0), -20), report(1, at(30_000, 0), 40))
    assert match(seen(at(0, 0)), path).mmsi == [1]


GRID = [(x, y) for x in range(0, 20_001, 2000) for y in range(0, 20_001, 2000)]


def test_a_ship_is_unmatched_only_where_the_data_reaches(ais):
    path = ais(*(report(i, at(*place)) for i, place in enumerate(GRID, 1)))
    found = match(seen(at(9000, 9000), at(25_000, 9000), at(200_000, 0)), path)
    assert found.status.tolist() == ["unmatched", "unknown", "unknown"]


@pytest.mark.filterwarnings("ignore:The AIS has no report")
@pytest.mark.parametrize("seconds", [-86_400, -7200, -900, 900])
def test_reports_of_another_time_make_no_ship_dark(seconds, ais):
    path = ais(*(report(i, at(*place), seconds) for i, place in enumerate(GRID, 1)))
    assert match(seen(at(9000, 9000)), path).status == ["unknown"]


def test_the_wrong_day_is_named_and_a_missing_time_is_asked_for(ais):
    path, found = ais(report(1, at(0, 0), days=1)), seen(at(0, 0))
    with pytest.warns(InputWarning, match="2024-03-05T12:00:00Z. Check its day"):
        match(found, path)
    found.times = None
    with pytest.raises(UserError, match="--time"):
        match(found, path)
    assert match(found, path, time="2024-03-06T13:00+01:00").mmsi == [1]
    assert found.status is None


def test_missed_ships_lie_in_the_footprint_and_were_heard_lately(ais):
    rows = [report(1, at(0, 0)), report(2, at(3000, 3000)), report(3, at(-3000, 0))]
    path = ais(*rows, report(4, at(4000, 2000), -1500))
    missed = (found := match(seen(at(0, 0), at(9000, 0), at(0, 9000)), path)).missed
    assert found[found.status == "unmatched"].missed is None
    assert (missed.mmsi.tolist(), missed.status.tolist()) == ([2], ["missed"])
    assert missed.centres[0] == pytest.approx(at(3000, 3000))


def test_what_stays_for_over_a_month_with_no_ais_is_fixed(ais):
    """A platform, a ship at anchor, a berth's changing ships, and a place visited twice."""
    corners = [at(-9000, -9000), at(9000, -9000), at(0, 9000)]
    scenes = [
        seen(
            at(day / 2, 0),
            at(1000, 0),
            at(2000, 0),
            at(3000, 500 * (day == 24)),
            *corners,
            days=day,
            length_m=[60, 200, 40 + 6 * day, 100, 50, 50, 50],
        )
        for day in (0, 24, 48)
    ]
    path = ais(*(report(7, at(1000, 0), days=day) for day in (0, 24, 48)))
    for found in match(scenes, path):
        assert found.status[:4].tolist() == ["fixed", "matched", "unmatched", "unmatched"]
    assert "fixed" not in match(scenes[:2], path)[0].status
    one_by_one = [match(scene, path) for scene in scenes]
    assert match(one_by_one)[2].status[:3].tolist() == ["fixed", "matched", "unmatched"]


@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_names_are_one_to_one_in_any_order(seed, tmp_path_factory):
    rng = np.random.default_rng(seed)
    ships = rng.uniform(0, 1500, (25, 2))
    rows = [report(i, at(*ship)) for i, ship in enumerate(ships[:18], 1)]
    path = write_table(tmp_path_factory.mktemp("ais") / "a.csv", rows)
    found, order = seen(*(at(*ship) for ship in rng.normal(ships, 40))), rng.permutation(25)
    names, shuffled = (own.mmsi for own in match([found, found[order]], path))
    assert len(set(names[names > 0])) == (names > 0).sum() > 12
    assert (names[order] == shuffled).all()
