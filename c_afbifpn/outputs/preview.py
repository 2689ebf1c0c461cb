"""Pictures to check a result by eye: the scene with its boxes, and a sheet of crops."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..drawing import draw_boxes, save_picture, sheet, thumbnail, to_picture
from ..scenes.scene import Scene

if TYPE_CHECKING:
    from ..inference import Detections

OVERVIEW_SIDE = 2048
CROP_SIDE = 128
MAX_CROPS = 144
_STRIP_PIXELS = 16_000_000


def write_preview(scene: Scene, found: Detections, overview: Path, crops: Path) -> None:
    step = -(-max(found.width, found.height) // OVERVIEW_SIDE)
    picture = to_picture(shrink(scene, step))
    names = [found.class_names[i] for i in found.classes]
    captions = [f"{name} {score:.2f}" for name, score in zip(names, found.scores, strict=True)]
    factors = np.tile(np.divide(picture.size, [found.width, found.height]), 2)
    draw_boxes(picture, found.boxes * factors, labels=captions if step == 1 else (), min_side=8)
    save_picture(picture, overview)

    cells = {}
    shown = np.linspace(0, len(found) - 1, min(len(found), MAX_CROPS)).round().astype(int)
    for i in sorted(shown, key=lambda i: found.boxes[i, 1]):  # in the order that the file is stored
        box = found.boxes[i]
        centre, reach = (box[:2] + box[2:]) / 2, max(0.8 * (box[2:] - box[:2]).max(), 24)
        x0, y0 = np.maximum(centre - reach, 0).astype(int).tolist()
        x1, y1 = np.minimum(centre + reach, [found.width, found.height]).astype(int).tolist()
        crop, factor = thumbnail(scene.pixels((x0, y0, x1, y1)), CROP_SIDE)
        draw_boxes(crop, (box - [x0, y0, x0, y0]) * factor)
        cells[i] = (crop, f"{i + 1}: {captions[i]}")
    save_picture(sheet([cells[i] for i in shown], CROP_SIDE), crops)


def shrink(scene: Scene, step: int) -> np.ndarray:
    """The scene at 1 / `step` of its size, read in strips."""
    width, height = scene.raster.width, scene.raster.height
    rows = max(_STRIP_PIXELS // width // step, 1) * step
    strips = []
    for y in range(0, height, rows):
        strip = scene.pixels((0, y, width, min(y + rows, height)))
        size = (-(-width // step), -(-len(strip) // step))
        small = cv2.resize(strip, size, interpolation=cv2.INTER_AREA)
        strips.append(small.reshape(size[1], size[0], -1))
    return np.concatenate(strips)
