"""Square training patches, cut around objects or clutter, alone or four to a mosaic.

Small objects leave most of an image empty. A patch spends the step on what matters, and patches
of one size need no padding.
"""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from detectron2.config import CfgNode
from numpy.random import Generator

from ..labels.folder import Record
from ..scenes.resizing import resize_factor
from ..scenes.scaling import SPECKLE
from ..scenes.speckle_rule import SpeckleScaling, to_contrast
from .augment import random_flips, random_tone
from .objects import Objects
from .paste import paste_ships, warp
from .sidelobes import add_sidelobes

CLUTTER_CANDIDATES = 8
MAX_DRAW_WEIGHT = 25  # objects. Beyond it one crowded image would fill the mosaics.
_AMPLITUDES = np.exp(to_contrast(np.arange(256.0))).astype(np.float32) * (np.arange(256) > 0)

Crop = tuple[np.ndarray, Objects]


class PatchSampler:
    def __init__(
        self, cfg: CfgNode, records: Sequence[Record], pixels: Callable[[Record], np.ndarray]
    ) -> None:
        self.cfg, self.options, self.records, self.pixels = cfg, cfg.INPUT.PATCH, records, pixels
        self._weights = np.clip(
            [len(r["annotations"]) for r in records], 1, MAX_DRAW_WEIGHT
        ).cumsum()
        self._objects: dict[int, Objects] = {}
        self._clutter: dict[int, tuple[float, np.ndarray]] = {}
        self._donors = [r for r in records if self.options.PASTE and self._of(r).trust.any()]

    def sample(self, record: Record, flip: bool, rng: Generator, side: int) -> Crop:
        """One patch. A mosaic takes its largest part from `record` and the rest at random."""
        options = self.options
        cells = [(0, 0, side, side)]
        small = max(self.pixels(record).shape[:2]) < side * 2 / 3
        if rng.random() < options.MOSAIC or (small and options.MOSAIC):
            x, y = rng.integers(side // 2, side * 3 // 4, 2, endpoint=True)
            if small:
                y, x = np.minimum(self.pixels(record).shape[:2] + rng.integers(0, 16, 2), [y, x])
            cells = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        canvas = np.zeros((side, side, 1 if self.cfg.INPUT.MODALITY == "sar" else 3), np.uint8)
        parts = []
        for x0, y0, x1, y1 in cells:
            if rng.random() < options.BACKGROUND:
                pixels, objects = self._clutter_crop(x1 - x0, y1 - y0, rng)
            else:
                if rng.random() < options.HARD:
                    record = self._most_cluttered(rng)
                pixels, objects = self._crop(record, x1 - x0, y1 - y0, None, rng)
            # What an image does not fill stays black, like the nodata around a scene.
            height, width = pixels.shape[:2]
            canvas[y0 : y0 + height, x0 : x0 + width] = random_tone(pixels, self.cfg, rng)
            parts.append(objects.shifted(x0, y0))
            record = self._by_objects(rng)
        objects = Objects.join(parts)
        if self._donors and rng.random() < options.PASTE:
            objects = paste_ships(canvas[..., 0], objects, self._donor, rng)
        if rng.random() < options.SIDELOBES:
            add_sidelobes(canvas[..., 0], objects, rng)
        flips = random_flips(side, side, self.cfg, flip, rng)
        origin, *units = flips.apply_coords(np.array([[0.0, 0], [1, 0], [0, 1]]))
        return flips.apply_image(canvas), objects.moved(np.column_stack([*units - origin, origin]))

    def _of(self, record: Record) -> Objects:
        if id(record) not in self._objects:
            self._objects[id(record)] = Objects.of(record)
        return self._objects[id(record)]

    def _any(self, rng: Generator) -> Record:
        return self.records[int(rng.integers(len(self.records)))]

    def _by_objects(self, rng: Generator) -> Record:
        """A crop shows few of a crowded image's objects, so such an image is drawn more often."""
        return self.records[self._weights.searchsorted(rng.random() * self._weights[-1])]

    def _donor(self, rng: Generator) -> Crop:
        record = self._donors[int(rng.integers(len(self._donors)))]
        objects = self._of(record)
        return self.pixels(record), objects[rng.choice(np.flatnonzero(objects.trust), 1)]

    def _most_cluttered(self, rng: Generator) -> Record:
        candidates = [self._any(rng) for _ in range(CLUTTER_CANDIDATES)]
        for record in candidates:
            if id(record) not in self._clutter:
                self._clutter[id(record)] = _find_clutter(self.pixels(record), self._of(record))
        return max(candidates, key=lambda record: self._clutter[id(record)][0])

    def _clutter_crop(self, width: int, height: int, rng: Generator) -> Crop:
        """Around a bright spot that is no object."""
        record = self._most_cluttered(rng)
        pixels, objects = self._crop(
            record, width, height, rng.choice(self._clutter[id(record)][1]), rng
        )
        if self.cfg.INPUT.SCALING == SPECKLE and rng.random() < 0.4:
            # Far inland there is no sea to scale by, and the land itself takes its place.
            pixels = SpeckleScaling("amplitude").apply(_AMPLITUDES[pixels])
        return pixels, objects

    def _crop(
        self, record: Record, width: int, height: int, spot: np.ndarray | None, rng: Generator
    ) -> Crop:
        """At most `width` x `height` pixels of `record`. They show `spot`, or else an object."""
        pixels, objects, settings = self.pixels(record), self._of(record), self.cfg.INPUT
        full = np.array(pixels.shape[1::-1])
        low, high = map(math.log, self.options.SCALE)
        zoom = math.exp(rng.triangular(low, min(max(0, low), high), high) if low < high else low)
        zoom = 1.0 if rng.random() < self.options.UNZOOMED else zoom
        zoom *= resize_factor(full[1], full[0], settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST)
        angle = 0.0
        if rng.random() < self.options.ROTATE and objects.axes.any(1).all():
            angle = rng.uniform(-np.pi / 4, np.pi / 4)  # Flips give the other angles.
        cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]])
        frame = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * full @ linear.T
        size = np.clip(np.ptp(frame, axis=0).astype(int), 1, [width, height])
        if spot is None and len(objects):
            target = objects.outlines[rng.integers(len(objects))] @ linear.T
        else:
            target = (rng.uniform(0, full) if spot is None else spot)[None] @ linear.T
        start = rng.uniform(*np.sort([target.max(0) - size, target.min(0)], axis=0))
        start = np.rint(np.clip(start, frame.min(0), frame.max(0) - size))
        matrix = np.column_stack([linear, -start])
        part = warp(pixels, matrix, *size.tolist())
        if zoom <= 1 and rng.random() < self.options.COARSE:
            coarse = np.maximum(size / rng.uniform(1.5, 4), 1).astype(int).tolist()
            part = cv2.resize(cv2.resize(part, coarse, interpolation=cv2.INTER_AREA), size.tolist())
        return part.reshape(size[1], size[0], -1), objects.moved(matrix).cut(*size)


def _find_clutter(pixels: np.ndarray, objects: Objects) -> tuple[float, np.ndarray]:
    """How much there is to mistake for an object, and (K, 2) places where it is."""
    step = max(8, max(pixels.shape) // 128)
    smooth = cv2.blur(pixels[..., 0], (7, 7))
    peaks = cv2.dilate(smooth, np.ones((step, step), np.uint8))[::step, ::step].astype(float)
    for x0, y0, x1, y1 in (objects.boxes() / step).astype(int):
        peaks[max(y0 - 1, 0) : y1 + 3, max(x0 - 1, 0) : x1 + 3] = 0
    # Speckle alone lifts a blurred peak by up to about 15 greys.
    excess = np.clip(peaks - np.quantile(peaks, 0.25) - 15, 1e-3, 40)
    shares = np.linspace(0, excess.sum(), 66)[1:-1]
    rows, columns = np.unravel_index(excess.cumsum().searchsorted(shares), peaks.shape)
    return float(excess.sum()) * step**2, np.column_stack([columns, rows]) * float(step)
