"""The labelled objects of an image, as outlines that stay exact under any turn and cut."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import cv2
import numpy as np

from ..labels.folder import Record

MIN_VISIBLE = 0.35  # An object that a crop cuts to less than this share becomes background.
MIN_SIDE = 2.0
BLUR = 2.0  # pixels by which a ship's outline is longer than the ship
_ANGLES = np.arange(32) * np.pi / 16
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass
class Objects:
    """M objects.

    Attributes:
        outlines: (M, 32, 2) points of each convex hull, or of the box where there is no outline.
        axes: (M, 2) vectors along each object, of its length. Zero where there is no outline.
        trust: (M,) the weight of each axis in a loss.
        offsets: (M,) the pixels by which the data set's labels lie left of and above the outlines.
    """

    outlines: np.ndarray
    classes: np.ndarray
    axes: np.ndarray
    trust: np.ndarray
    offsets: np.ndarray
    pasted: np.ndarray

    @classmethod
    def of(cls, record: Record) -> Self:
        annotations = [a for a in record["annotations"] if not a.get("iscrowd")]
        shapes, count = list(map(_shape, annotations)), len(annotations)
        offset = record.get("label_offset", 0.0)
        return cls(
            np.reshape([shape[0] for shape in shapes], (count, len(_ANGLES), 2)) + offset,
            np.array([a["category_id"] for a in annotations], np.int64),
            np.reshape([shape[1] for shape in shapes], (count, 2)),
            np.array([shape[2] for shape in shapes]),
            np.full(count, offset),
            np.zeros(count, bool),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(value[index] for value in vars(self).values()))

    def boxes(self) -> np.ndarray:
        return np.hstack([self.outlines.min(1), self.outlines.max(1)])

    def labelled_boxes(self) -> np.ndarray:
        """With their data set's offset, which flips and zooms would otherwise scatter."""
        return self.boxes() - self.offsets[:, None]

    def hulls(self) -> np.ndarray:
        """(M, 4) each axis's x and y, the width across it, and the trust in it."""
        across = self.axes[:, ::-1] * [-1, 1] / np.hypot(*self.axes.T).clip(1e-6)[:, None]
        widths = np.ptp((self.outlines * across[:, None]).sum(2), axis=1)
        return np.column_stack([self.axes, widths, self.trust])

    def moved(self, matrix: np.ndarray) -> Self:
        """By a (2, 3) affine map."""
        linear = matrix[:, :2].T
        return replace(
            self, outlines=self.outlines @ linear + matrix[:, 2], axes=self.axes @ linear
        )

    def shifted(self, x: float, y: float) -> Self:
        return replace(self, outlines=self.outlines + np.array([x, y]))

    def cut(self, width: int, height: int) -> Self:
        """What a crop of this size from the origin shows. A cut ship's length is unknown."""
        boxes, size = self.boxes(), np.array([width, height])
        touching = (boxes[:, :2] < size).all(1) & (boxes[:, 2:] > 0).all(1)
        shown, boxes = self[touching], boxes[touching]
        keep = np.ones(len(shown), bool)
        frame = np.array([[0, 0], [width, 0], size, [0, height]], np.float32)
        for i in np.flatnonzero((boxes[:, :2] < -1).any(1) | (boxes[:, 2:] > size + 1).any(1)):
            whole = cv2.convexHull(shown.outlines[i].astype(np.float32))
            area, part = cv2.intersectConvexConvex(whole, frame)
            keep[i] = area > MIN_VISIBLE * min(cv2.contourArea(whole), size.prod())
            if keep[i]:
                shown.outlines[i], shown.trust[i] = _support(part[:, 0]), 0
        shown.outlines = shown.outlines.clip(0, size)
        return shown[keep & (np.ptp(shown.outlines, axis=1).min(1) >= MIN_SIDE)]


def _support(points: np.ndarray) -> np.ndarray:
    return points[(points @ _DIRECTIONS).argmax(0)]


def _shape(annotation: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, float]:
    """The outline, the axis and the trust in it."""
    first, last = np.reshape(annotation["bbox"], (2, 2)).astype(float)
    parts = annotation.get("segmentation")
    drawn = np.concatenate(parts) if isinstance(parts, list) else annotation.get("rotated_box", [])
    points = np.reshape(drawn, (-1, 2)).astype(float)
    if len(points) >= 3 and np.ptp(points, axis=0).all():
        # Some outlines run through pixels' centres, and their boxes around the pixels.
        points = first + (points - points.min(0)) / np.ptp(points, axis=0) * (last - first)
        if "hull" in annotation:
            return _support(points), np.array(annotation["hull"]), 3.0
        moments = cv2.moments(cv2.convexHull(points.astype(np.float32)))
        angle = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
        along = np.array([np.cos(angle), np.sin(angle)])
        length, width = np.ptp(points @ np.array([along, [-along[1], along[0]]]).T, axis=0)
        # The rounder an outline is, the less its axis means.
        trust = float(np.clip(length / max(width, 1) - 1, 0.1, 1))
        return _support(points), along * max(length - BLUR, 1), trust
    corners = np.array([first, [last[0], first[1]], last, [first[0], last[1]]])
    return _support(corners), np.zeros(2), 0.0
