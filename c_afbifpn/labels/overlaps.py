"""Finds the images that show some of the same ground, by their pixels, names or positions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import shapely
from shapely.affinity import affine_transform

from ..prefetch import prefetch
from ..scenes.images import read_image
from .duplicates import DECODED_IMAGES, SIDE, find_duplicates
from .folder import Record

MAX_PIXELS = 20_000_000  # of an image whose pixels are compared
REACH = 6  # A landmark is the brightest spot this far around.
MIN_LANDMARKS = 4  # that two images must share, at one offset
MAX_COPIES = 16  # of one landmark
_PROBES = np.random.default_rng(0).integers(-REACH, REACH + 1, (2, 2, 28, 1))


def find_overlaps(records: Sequence[Record]) -> set[tuple[int, int]]:
    """Pairs of positions in `records`."""
    by_origin = defaultdict(list)
    for i, record in enumerate(records):  # Roboflow's altered copies differ only after ".rf."
        by_origin[re.sub(r"\.rf\.\w+\.\w+$", "", record["file_name"])].append(i)
    pairs = {pair for same in by_origin.values() for pair in pairwise(same)}

    placed = np.flatnonzero(["ground" in record for record in records])
    if len(placed):
        shapes = [on_ground(records[i]["area"], records[i]["ground"]) for i in placed]
        pairs |= set(zip(*placed[shapely.STRtree(shapes).query(shapes, "intersects")], strict=True))

    plain = np.flatnonzero(
        ["ground" not in r and r["width"] * r["height"] <= MAX_PIXELS for r in records]
    )[:DECODED_IMAGES]
    looks = list(prefetch(_look_at, (Path(records[i]["file_name"]) for i in plain), threads=4))
    found = find_duplicates(small for small, _ in looks)
    found += _sharing_landmarks([landmarks for _, landmarks in looks])
    pairs |= {(plain[i], plain[j]) for i, j in found}
    return {(int(i), int(j)) for i, j in pairs if i != j}


def on_ground(shape: shapely.Geometry, matrix: np.ndarray) -> shapely.Geometry:
    """By a (2, 3) affine map."""
    return affine_transform(shape, [*matrix[:, :2].ravel(), *matrix[:, 2]])


def _look_at(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A thumbnail, and (K, 3) landmarks: x, y and a code of the pattern around each.

    Speckle is as good as a fingerprint, and the code outlasts another stretch and mostly a JPEG.
    """
    grey = read_image(path, colour=False)[..., 0]
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1)
    around = np.ones((2 * REACH + 1,) * 2, np.uint8)
    peaks = (smooth == cv2.dilate(smooth, around)) & (smooth > cv2.blur(smooth, (5, 5)) + 1)
    y, x = np.add(np.nonzero(peaks[REACH:-REACH, REACH:-REACH]), REACH)
    first, second = (smooth[y + down, x + right] for down, right in _PROBES)
    codes = (1 << np.arange(len(first))) @ (first > second)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return small, np.column_stack([x, y, codes]).astype(np.int32)


def _sharing_landmarks(images: list[np.ndarray]) -> list[tuple[int, int]]:
    if not images:
        return []
    table = np.concatenate(images)
    order = np.argsort(table[:, 2], kind="stable")
    table, owners = table[order], np.repeat(np.arange(len(images)), list(map(len, images)))[order]
    votes = []
    for lag in range(1, MAX_COPIES):
        at = np.flatnonzero((table[lag:, 2] == table[:-lag, 2]) & (owners[lag:] != owners[:-lag]))
        offsets = table[at, :2] - table[at + lag, :2]
        votes.append(np.column_stack([owners[at], owners[at + lag], offsets]))
    found, counts = np.unique(np.concatenate(votes), axis=0, return_counts=True)
    return [(i, j) for i, j in found[counts >= MIN_LANDMARKS, :2].tolist()]
