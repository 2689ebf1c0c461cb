"""The tiler, with a stand-in detector that reports whatever part of each ship a tile shows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from c_afbifpn.inference import Detections
from c_afbifpn.inference.tiling import detect_in_tiles, tile_windows


def found_in_tiles(ships, width, height, tile=256, overlap=48):
    def detect(windows):
        for x0, y0, x1, y1 in windows:
            seen = ships.clip([x0, y0, x0, y0], [x1, y1, x1, y1])
            seen = seen[(seen[:, 2:] - seen[:, :2]).min(1) >= 3]
            yield Detections(seen, np.full(len(seen), 0.9), np.zeros(len(seen), int))

    return sorted(detect_in_tiles(detect, width, height, tile, overlap).boxes.tolist())


@given(st.integers(1, 900), st.integers(1, 900), st.integers(0, 128))
def test_tiles_have_one_size_and_cover_the_scene(width, height, overlap):
    covered, windows = np.zeros((height, width), bool), tile_windows(width, height, 256, overlap)
    for x0, y0, x1, y1 in windows:
        covered[y0:y1, x0:x1] = True
        assert covered[y0:y1, x0:x1].shape == (windows[0][3], windows[0][2]) <= (256, 256)
    assert covered.all()


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(200, 900), st.integers(200, 900))
def test_every_ship_is_reported_once_and_whole(seed, width, height):
    rng, ships = np.random.default_rng(seed), np.zeros((0, 4))
    for _ in range(40):
        size = rng.integers(4, rng.choice([30, 150]), 2)
        start = rng.integers(0, [width, height] - size)
        if not ((ships[:, :2] < start + size) & (ships[:, 2:] > start)).all(1).any():
            ships = np.vstack([ships, [*start, *start + size]])
    assert found_in_tiles(ships, width, height) == sorted(ships.tolist())


@given(st.integers(120, 280), st.integers(120, 280), st.sampled_from([24, 60]))
def test_ships_moored_side_by_side_stay_apart(x, y, side):
    # Lying diagonally, their boxes overlap with an IoU of 0.39.
    ships = np.array([x, y, x + side, y + side]) + np.array([[0], [side / 4], [side / 2]])
    assert found_in_tiles(ships, 700, 700) == ships.tolist()
