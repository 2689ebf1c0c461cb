"""Finds images that are the same picture, also after resizing or saving again."""

from collections.abc import Iterable

import cv2
import numpy as np

SIDE = 32
MIN_CORRELATION = 0.97
_CHUNK = 1024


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
