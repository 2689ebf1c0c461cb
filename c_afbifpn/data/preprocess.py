"""From 8-bit pixels to a model's input, the same for training, evaluation and detection."""

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode

from ..labels.folder import Record
from ..scenes.images import read_image
from ..scenes.resizing import resize, resize_factor


def load_pixels(record: Record, cfg: CfgNode) -> np.ndarray:
    """uint8 (H, W, 1 or 3), as `cfg` wants the file read."""
    colour, units, rule = cfg.INPUT.MODALITY == "photo", cfg.INPUT.UNITS, cfg.INPUT.SCALING
    return read_image(record["file_name"], colour, units, rule, record.get("band"))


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
