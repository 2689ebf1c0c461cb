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

from .augment import random_flips, random_tone
from .folder import Record
from .preprocess import resize_factor

MIN_VISIBLE = 0.35  # A box that the crop cuts to less than this share becomes background.
MIN_SIDE = 2.0
CLUTTER_CANDIDATES = 4

# Pixels, and (M, 5) rows of x0, y0, x1, y1, class.
Crop = tuple[np.ndarray, np.ndarray]


class PatchSampler:
    def __init__(
        self, cfg: CfgNode, records: Sequence[Record], pixels: Callable[[Record], np.ndarray]
    ) -> None:
        self.cfg, self.records, self.pixels = cfg, records, pixels
        self._objects = np.cumsum([max(len(record["annotations"]), 1) for record in records])

    def sample(self, record: Record, flip: bool, rng: Generator) -> Crop:
        """One patch. A mosaic takes its largest part from `record` and the rest at random."""
        options, side = self.cfg.INPUT.PATCH, self.cfg.INPUT.PATCH.SIZE
        cells = [(0, 0, side, side)]
        if rng.random() < options.MOSAIC:
            x, y = rng.integers(side // 2, side * 3 // 4, 2, endpoint=True)
            cells = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        canvas = np.zeros((side, side, 1 if self.cfg.INPUT.MODALITY == "sar" else 3), np.uint8)
        rows = []
        for x0, y0, x1, y1 in cells:
            if rng.random() < options.BACKGROUND:
                crops = [
                    self._crop(self._any(rng), x1 - x0, y1 - y0, False, rng)
                    for _ in range(CLUTTER_CANDIDATES)
                ]
                pixels, boxes = max(crops, key=_clutter)
            else:
                pixels, boxes = self._crop(record, x1 - x0, y1 - y0, True, rng)
            # What an image does not fill stays black, like the nodata around a scene.
            height, width = pixels.shape[:2]
            canvas[y0 : y0 + height, x0 : x0 + width] = random_tone(pixels, self.cfg, rng)
            rows.append(boxes + np.array([x0, y0, x0, y0, 0]))
            record = self._by_objects(rng)
        boxes = np.concatenate(rows)
        flips = random_flips(side, side, self.cfg, flip, rng)
        boxes[:, :4] = flips.apply_box(boxes[:, :4])
        return flips.apply_image(canvas), boxes

    def _any(self, rng: Generator) -> Record:
        return self.records[int(rng.integers(len(self.records)))]

    def _by_objects(self, rng: Generator) -> Record:
        """A crop shows few of a crowded image's objects, so such an image is drawn more often."""
        return self.records[self._objects.searchsorted(rng.random() * self._objects[-1])]

    def _crop(self, record: Record, width: int, height: int, aim: bool, rng: Generator) -> Crop:
        """At most `width` x `height` pixels of `record`. With `aim`, they show an object."""
        pixels, settings = self.pixels(record), self.cfg.INPUT
        rows = [
            [*a["bbox"], a["category_id"]] for a in record["annotations"] if not a.get("iscrowd")
        ]
        boxes = np.array(rows, np.float64).reshape(-1, 5)
        full = np.array(pixels.shape[1::-1])
        low, high = map(math.log, settings.PATCH.SCALE)
        zoom = math.exp(rng.triangular(low, min(max(0, low), high), high) if low < high else low)
        if settings.PATCH.UNZOOMED and rng.random() < settings.PATCH.UNZOOMED:
            zoom = 1.0
        zoom *= resize_factor(full[1], full[0], settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST)
        window = np.clip(np.rint(np.array([width, height]) / zoom), 1, full).astype(int)
        if aim and len(boxes):
            target = boxes[rng.integers(len(boxes))]
            first, last = np.sort([target[2:4] - window, target[:2]], axis=0)
            start = np.clip(np.rint(rng.uniform(first, last)), 0, full - window).astype(int)
        else:
            start = rng.integers(0, full - window, endpoint=True)
        size = np.clip(np.rint(window * zoom), 1, [width, height]).astype(int)
        part = pixels[start[1] : start[1] + window[1], start[0] : start[0] + window[0]]
        method = cv2.INTER_AREA if zoom < 0.6 else cv2.INTER_LINEAR
        part = cv2.resize(part, size.tolist(), interpolation=method).reshape(size[1], size[0], -1)
        whole = (boxes[:, :4] - np.tile(start, 2)) * np.tile(size / window, 2)
        boxes[:, :4] = whole.clip(0, np.tile(size, 2))
        sides = boxes[:, 2:4] - boxes[:, :2]
        needed = MIN_VISIBLE * np.minimum((whole[:, 2:] - whole[:, :2]).prod(1), size.prod())
        return part, boxes[(sides.prod(1) >= needed) & (sides.min(1) >= MIN_SIDE)]


def _clutter(crop: Crop) -> float:
    """How much there is to mistake for an object: the contrast left by a blur, outside boxes."""
    pixels, boxes = crop
    smooth = cv2.blur(pixels[..., 0], (5, 5))[::3, ::3]
    outside = np.ones(smooth.shape, bool)
    for x0, y0, x1, y1 in (boxes[:, :4] / 3).astype(int):
        outside[y0 : y1 + 1, x0 : x1 + 1] = False
    return float(smooth[outside].std()) if outside.any() else 0.0
