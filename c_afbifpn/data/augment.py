"""Random changes to an image. Each takes its own generator, so a sample depends on its seed alone.

Pixels are uint8 (H, W, C).
"""

import math

import cv2
import numpy as np
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from numpy.random import Generator

from ..scenes.background_rule import fit_background
from ..scenes.scaling import SPECKLE
from .contrast import random_contrast


class _Transpose(T.Transform):
    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return img.swapaxes(0, 1)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords[:, ::-1]


def random_flips(
    height: int, width: int, cfg: CfgNode, mirror: bool, rng: Generator
) -> T.TransformList:
    """Without `mirror`, only the transpose is left: it keeps the top left where it is."""
    dihedral, direction = cfg.INPUT.DIHEDRAL, cfg.INPUT.RANDOM_FLIP
    choices = [
        (mirror and (dihedral or direction == "horizontal"), T.HFlipTransform(width)),
        (mirror and (dihedral or direction == "vertical"), T.VFlipTransform(height)),
        (dihedral, _Transpose()),
    ]
    return T.TransformList([flip for allowed, flip in choices if allowed and rng.random() < 0.5])


def random_tone(pixels: np.ndarray, cfg: CfgNode, rng: Generator) -> np.ndarray:
    """Another gain and gamma and, for SAR, other speckle: what another sensor or export gives."""
    tone, sar = cfg.INPUT.TONE, cfg.INPUT.MODALITY == "sar"
    if rng.random() >= tone.PROBABILITY:
        return pixels
    if cfg.INPUT.SCALING == SPECKLE:
        return random_contrast(pixels, tone.GAIN, tone.GAMMA, tone.SPECKLE, rng)
    gain, gamma = (limit ** rng.triangular(-1, 0, 1) for limit in (tone.GAIN, tone.GAMMA))
    if sar and rng.random() < 0.3:  # as a 16-bit copy would be scaled
        white = math.exp(fit_background([pixels.astype(np.float32)], "amplitude").log_white)
        gain = math.sqrt(gain) * min(255 / white, 8)
    curve = (255 * gain * np.linspace(0, 1, 256) ** gamma).astype(np.float32)
    values = cv2.LUT(np.ascontiguousarray(pixels), curve).reshape(pixels.shape)
    if sar and tone.SPECKLE and rng.random() < 0.4:
        noise = rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, tone.SPECKLE)
        # A saturated pixel stands for one far above white, which speckle would not dim.
        values = np.where(pixels > 245, values, values * np.exp(noise))
    return (values.clip(0, 255) + 0.5).astype(np.uint8)
