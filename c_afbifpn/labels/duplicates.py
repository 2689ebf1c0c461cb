"""Finds images that are the same picture, also after resizing or saving again."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from ..inference.sources import digest
from ..prefetch import prefetch
from ..scenes.images import read_image
from ..scenes.opening import open_pillow
from .folder import Record

SIDE = 32
MIN_CORRELATION = 0.97
DECODED_IMAGES = 10_000  # Past these, only exact copies are found.
_CHUNK = 1024


def read_thumbnail(path: str | Path) -> np.ndarray:
    """uint8 (SIDE, SIDE). Raises if the pixels cannot be decoded."""
    with open_pillow(path) as image:
        if image is not None:
            image.draft("L", (8 * SIDE, 8 * SIDE))  # A JPEG is read whole, but decoded small.
            grey = np.asarray(image.convert("L"))
    if image is None:
        grey = read_image(path, colour=False)
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def find_duplicates(images: Iterable[np.ndarray]) -> list[tuple[int, int]]:
    """Pairs (i, j), i < j, of uint8 (H, W, 1) images whose thumbnails share their detail."""
    table = np.array([_signature(image) for image in images]).reshape(-1, SIDE * SIDE)
    pairs = []
    for start in range(0, len(table), _CHUNK):
        alike = table[start : start + _CHUNK] @ table[start:].T >= MIN_CORRELATION
        pairs += [(int(start + i), int(start + j)) for i, j in np.argwhere(alike) if i < j]
    return pairs


def _signature(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    # The logarithm lets the background count: one bright ship would outweigh a whole sea.
    small = np.log(small + 4)
    detail = (small - cv2.blur(small, (5, 5))).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1e-3)


def shared_files(test: Sequence[Record], train: Sequence[Record]) -> list[str]:
    """The files of `test` that are in `train`. Areas of a scene that lie apart do not count."""
    seen = defaultdict(list)
    for record in train:
        seen[os.path.realpath(record["file_name"])].append(record.get("area"))
    return [
        record["file_name"]
        for record in test
        if any(
            area is None or "area" not in record or (area & record["area"]).area > 1
            for area in seen.get(os.path.realpath(record["file_name"]), ())
        )
    ]


def find_leaks(test: Sequence[Record], train: Sequence[Record]) -> set[str]:
    """The files of `test` that are in `train`, or have a copy there. Raises for a damaged one."""
    tested, trained = ({r["file_name"]: "scene" in r for r in own} for own in (test, train))
    chips = [path for path, scene in (tested | trained).items() if not scene][:DECODED_IMAGES]
    found = find_duplicates(prefetch(read_thumbnail, chips, threads=4))
    pairs = [(chips[i], chips[j]) for i, j in found]
    by_size, decoded = defaultdict(list), set(chips)
    for path in filter(os.path.isfile, tested | trained):
        by_size[os.path.getsize(path)].append(path)
    for paths in by_size.values():
        if len(paths) > 1 and tested.keys() & paths and not decoded.issuperset(paths):
            first = {digest(Path(path)): path for path in paths if path in trained}
            pairs += [(p, first.get(digest(Path(p)), p)) for p in paths if p in tested]
    both_ways = (pair for a, b in pairs if a != b for pair in ((a, b), (b, a)))
    return {*shared_files(test, train), *(a for a, b in both_ways if a in tested and b in trained)}
