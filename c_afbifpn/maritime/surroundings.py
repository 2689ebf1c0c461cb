"""What the pixels say of the place around a detection: open water, a channel, or land.

Pixels are scaled by `speckle-1`, so all measures are contrasts: water is smooth, and the darkest
thing near it.
"""

import cv2
import numpy as np

from ..scenes.speckle_rule import to_contrast

SMOOTHING = 9  # pixels
GAP, REACH = 7, 56  # pixels from the box to the ring beside it, and to the edge of its surroundings
DRY = 99.0
LEVEL = 0.5  # Water is within this contrast of the darkest.
_RING = np.exp(2j * np.pi * np.arange(24) / 24)
_LATTICE = np.array([complex(x, y) for x in np.linspace(-1, 1, 14) for y in np.linspace(-1, 1, 14)])
_CONTRASTS = np.append(np.nan, to_contrast(np.arange(1.0, 256)))


def surroundings(
    pixels: np.ndarray, boxes: np.ndarray, brightest: np.ndarray | float = np.inf
) -> np.ndarray:
    """For (M, 4) boxes in uint8 (H, W): the share of water beside each, and the relief around it.

    The relief is the contrast between the brighter parts of the surroundings and the darkest.
    Even land looks like water once it is scaled, so there is none where the darkest is above the
    (M,) contrasts `brightest`, and the relief is then `DRY`.
    """
    smooth = cv2.blur(pixels, (SMOOTHING, SMOOTHING))
    middles, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2

    def sample(pattern: np.ndarray, margin: float) -> np.ndarray:
        offsets = np.column_stack([pattern.real, pattern.imag]) * (halves[:, None] + margin)
        x, y = (middles[:, None] + offsets).astype(int).transpose(2, 0, 1)
        inside = (x >= 0) & (x < pixels.shape[1]) & (y >= 0) & (y < pixels.shape[0])
        outside_box = (np.abs(offsets) > halves[:, None]).any(2) | (margin == GAP)
        values = _CONTRASTS[smooth[y * inside, x * inside]]
        return np.where(inside & outside_box, values, np.nan)

    ring, around = sample(_RING, GAP), np.sort(sample(_LATTICE, REACH))  # NaN sorts last
    counts = np.isfinite(around).sum(1, keepdims=True)
    dark, bright = np.take_along_axis(around, (counts * [0.08, 0.8]).astype(int), 1).T
    water = (ring < dark[:, None] + LEVEL).sum(1) / np.isfinite(ring).sum(1).clip(1)
    measures = np.nan_to_num(np.column_stack([water, bright - dark]))
    measures[dark > brightest] = 0, DRY
    return measures
