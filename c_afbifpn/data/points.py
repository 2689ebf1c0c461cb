"""Boxes for objects that were labelled with a point, in the windows of a scene."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..inference.detections import Detections
from ..inference.engines import Engine
from ..labels.dataset import Annotation
from ..labels.folder import Record

MIN_SCORE = 0.1  # of a detection that sizes a point
BLOB_LEVEL = 0.5  # A bright blob ends at this share of its height above the sea.
BLOB_REACH, SMALLEST = 48, 8  # pixels


def size_points(records: Sequence[Record], engine: Engine | None) -> list[list[float]]:
    """A box for each point: a starting model's, which then keeps drawing boxes as it did.

    Where there is no model, or it sees nothing, the box is that of the bright blob at the point.
    """
    boxes = []
    for record in records:
        if points := [np.reshape(a["bbox"], (2, 2)) for a in points_of([record])]:
            pixels = np.load(record["file_name"])
            found = engine([pixels])[0] if engine else Detections()
            found = found[found.scores >= MIN_SCORE]
            for point in points:
                middle, slack = point.mean(0), np.ptp(point, axis=0).max() / 2
                reach = np.maximum((found.boxes[:, 2:] - found.boxes[:, :2]) / 4, slack / 2)
                near = (np.abs(found.middles - middle) <= reach).all(1)
                if near.any():
                    best = np.argmax(found.scores * near)
                    boxes.append(found.boxes[best].tolist())
                    found = found[np.arange(len(found)) != best]
                else:
                    boxes.append(blob_at(pixels, middle, slack))
    return boxes


def points_of(records: Sequence[Record]) -> list[Annotation]:
    return [a for record in records for a in record["annotations"] if a.get("point")]


def blob_at(pixels: np.ndarray, middle: np.ndarray, slack: float) -> list[float]:
    """Its peak lies within `slack` pixels of `middle`. The box is small if nothing stands out."""
    (x0, y0), (x1, y1) = (
        (middle - BLOB_REACH).clip(0).astype(int),
        (middle + BLOB_REACH).astype(int),
    )
    grey = pixels[y0:y1, x0:x1, 0]
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1)
    rows, columns = np.indices(grey.shape) + 0.5
    away = np.hypot(columns + x0 - middle[0], rows + y0 - middle[1]) / slack
    peak = np.unravel_index((smooth * (1 - away**2 / 2) * (away <= 1)).argmax(), grey.shape)
    sea = np.quantile(smooth[grey > 0], 0.3) if grey.any() else 0
    bright = smooth > sea + BLOB_LEVEL * (smooth[peak] - sea)
    blobs, stats = cv2.connectedComponentsWithStats(bright.astype(np.uint8))[1:3]
    x, y, width, height, _ = stats[int(blobs[peak])].tolist()
    if smooth[peak] <= 1.5 * sea or max(width, height) >= 2 * BLOB_REACH - 1:
        return np.ravel([middle - SMALLEST / 2, middle + SMALLEST / 2]).tolist()
    return np.add([x, y, x + width, y + height], [x0, y0] * 2, dtype=float).tolist()
