"""Whole images resized as Detectron2 does it, for the models that do not tile."""

import numpy as np
from PIL import Image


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
