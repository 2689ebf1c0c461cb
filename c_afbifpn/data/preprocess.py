"""From 8-bit pixels to a model's input, the same for training, evaluation and detection."""

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image

from .raster import read_image


def load_pixels(path: str, cfg: CfgNode) -> np.ndarray:
    """uint8 (H, W, 1 or 3), as `cfg` wants the file read."""
    return read_image(path, cfg.INPUT.MODALITY == "photo", cfg.INPUT.UNITS)


def resize_factor(height: int, width: int, shortest: int, longest: int) -> float:
    """Detectron2's `ResizeShortestEdge`. A `shortest` of 0 keeps the size."""
    return min(shortest / min(height, width), longest / max(height, width)) if shortest else 1.0


def resize(pixels: np.ndarray, factor: float) -> np.ndarray:
    """Pillow's bilinear filter, as in `DefaultPredictor`, so that both give the same boxes."""
    height, width, channels = pixels.shape
    size = (max(int(width * factor + 0.5), 1), max(int(height * factor + 0.5), 1))
    if size == (width, height):
        return pixels
    image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR)).reshape(size[1], size[0], -1)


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
