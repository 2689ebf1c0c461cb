"""Random tones for pixels scaled by `speckle-1`: what other sensors, seas and exports give."""

import cv2
import numpy as np
from numpy.random import Generator

from ..scenes.speckle_rule import to_contrast, to_grey

UNSCALED = 0.1  # Share of crops made to look like 8-bit pictures, which stock tools pass on raw.
_CONTRASTS = to_contrast(np.arange(256.0))


def random_contrast(
    pixels: np.ndarray, gain: float, gamma: float, speckle: float, rng: Generator
) -> np.ndarray:
    """uint8 (H, W, 1). `gain`, `gamma` and `speckle` are the limits in `INPUT.TONE`."""
    top = _CONTRASTS[pixels.max()]
    contrast = _CONTRASTS * gamma ** rng.triangular(-1, 0, 1)
    contrast = contrast + np.log(gain) * rng.triangular(-1, 0, 1)
    kind = rng.random()
    if kind < UNSCALED:
        grey = np.minimum(rng.uniform(8, 50) * np.exp(contrast), 255)
    else:
        if (
            kind < 0.4 and top < 5
        ):  # 8-bit data sets saturate. Real ships go on up, over smooth sea.
            knee = rng.uniform(0.3, max(0.8 * top, 0.4))
            contrast = contrast + rng.uniform(0, 2) * np.maximum(_CONTRASTS - knee, 0)
        elif kind < 0.75 and top > 5:  # A rougher sea swallows all but the brightest of a ship.
            sunk = rng.uniform(0.3, 1) * (top - 3)
            contrast = np.maximum(np.minimum(contrast, 0.8), _CONTRASTS - sunk)
        elif kind > 0.85 and top > 2.5:
            contrast = np.minimum(contrast, rng.uniform(2, top))
        grey = to_grey(contrast)
    grey[0] = 0
    values = cv2.LUT(np.ascontiguousarray(pixels), grey.astype(np.float32))
    if speckle and rng.random() < 0.25:
        grain = rng.uniform(1, 2.5)
        coarse = [int(side / grain) + 1 for side in pixels.shape[:2]]
        noise = cv2.resize(rng.standard_normal(coarse, np.float32), pixels.shape[1::-1])
        values = values.reshape(noise.shape)
        values = values + np.minimum(values, 40) * noise * np.float32(rng.uniform(0, speckle))
    return (values.clip(0, 255) + 0.5).astype(np.uint8).reshape(pixels.shape)
