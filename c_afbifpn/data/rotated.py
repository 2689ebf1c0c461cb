"""Between points and Detectron2's rotated boxes: middle, width, height, degrees anticlockwise."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch
from detectron2.structures import RotatedBoxes


def rotated_boxes(outlines: Iterable[np.ndarray]) -> RotatedBoxes:
    """The least around each (K, 2) outline. Its width is the longer side, at -90 to 90 degrees."""
    rows = []
    for outline in outlines:
        middle, (width, height), angle = cv2.minAreaRect(outline.astype(np.float32))
        angle += 90 * (width < height)
        rows.append(
            [*middle, max(width, height, 1), max(min(width, height), 1), (90 - angle) % 180 - 90]
        )
    return RotatedBoxes(torch.tensor(rows, dtype=torch.float32).reshape(-1, 5))


def rotated_corners(box: Sequence[float]) -> np.ndarray:
    """(4, 2)"""
    x, y, width, height, angle = map(float, box)
    return cv2.boxPoints(((x, y), (width, height), -angle)).astype(float)
