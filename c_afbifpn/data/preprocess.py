"""From 8-bit pixels to a model's input, the same for training, evaluation and detection."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode

from ..inference.views import views_of
from ..labels.folder import Record
from ..scenes.raster import Window
from ..scenes.resizing import resize, resize_factor
from ..scenes.scene import Scene, open_scene


def open_record(record: Record, cfg: CfgNode) -> AbstractContextManager[Scene]:
    colour, source = cfg.INPUT.MODALITY == "photo", record.get("scene") or record["file_name"]
    return open_scene(source, colour, record.get("band"), cfg.INPUT.UNITS, cfg.INPUT.SCALING)


def scaled(
    scene: Scene, window: Window, raws: Sequence[np.ndarray], zoom: np.ndarray
) -> np.ndarray:
    """uint8 (h, w, 1 or 3): what `detect` shows the model of a window, given its raw pixels."""
    views = views_of(scene, window, raws, zoom, screened=False)
    return views[0].pixels if views else np.zeros(raws[0].shape, np.uint8)


def load_pixels(record: Record, cfg: CfgNode) -> np.ndarray:
    """A whole image in its own size, or a window that was cut from a scene."""
    if record.get("scaled"):
        return np.load(record["file_name"])
    with open_record(record, cfg) as scene:
        whole = 0, 0, scene.raster.width, scene.raster.height
        return scaled(scene, whole, [raster.read(*whole) for raster in scene.rasters], np.ones(2))


def resize_for_test(pixels: np.ndarray, cfg: CfgNode) -> np.ndarray:
    height, width = pixels.shape[:2]
    factor = resize_factor(height, width, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    return resize(pixels, factor)


def to_tensor(pixels: np.ndarray, cfg: CfgNode) -> torch.Tensor:
    """Grey or RGB (H, W, C) -> uint8 (3, H, W) in `INPUT.FORMAT`."""
    if pixels.shape[2] == 1:
        pixels = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_GRAY2RGB)
    elif cfg.INPUT.FORMAT == "BGR":
        pixels = pixels[..., ::-1]
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)
