"""The rules that turn a file's pixels into the 8 bits that a model knows.

A model's config names its rule in `INPUT.SCALING`, and training and detection both come here.
"""

import numpy as np

from .background_rule import BLOCK, BackgroundScaling, fit_background
from .raster import Raster
from .speckle_rule import SpeckleScaling, fit_speckle

UNITS = ("auto", "amplitude", "power", "db")
BACKGROUND, SPECKLE = RULES = ("background-1", "speckle-1")
Scaling = BackgroundScaling | SpeckleScaling

_STRIPS = 64
_WINDOWS, _WINDOW_SIDE = 5, 192


def fit_scaling(raster: Raster, rule: str = BACKGROUND, units: str = "auto") -> Scaling:
    """From the whole image, or from an even sample of it if it is large."""
    units = raster.declared_units if units == "auto" else units
    if rule == SPECKLE:
        return fit_speckle(_windows(raster), units, raster.integers)
    if raster.eight_bit:
        return BackgroundScaling("8-bit")
    return fit_background(_strips(raster), units, raster.integers)


def _windows(raster: Raster) -> list[np.ndarray]:
    def spans(side: int) -> list[tuple[int, int]]:
        if side <= _WINDOWS * _WINDOW_SIDE:
            return [(0, side)]
        centres = (np.arange(_WINDOWS) + 0.5) * side / _WINDOWS
        return [(int(c), int(c) + _WINDOW_SIDE) for c in centres - _WINDOW_SIDE / 2]

    # To reach the last rows of a zipped file would unzip all of it.
    rows = spans(min(raster.height, 1024) if raster.sequential else raster.height)
    return [
        raster.read(x0, y0, x1, y1)[..., 0] for y0, y1 in rows for x0, x1 in spans(raster.width)
    ]


def _strips(raster: Raster) -> list[np.ndarray]:
    def starts(side: int) -> np.ndarray:
        blocks = -(-side // BLOCK)
        return np.linspace(0, blocks - 1, min(blocks, _STRIPS)).round().astype(int) * BLOCK

    columns = (starts(raster.width)[:, None] + np.arange(BLOCK)).ravel()
    columns = columns[columns < raster.width]
    return [
        raster.read(0, y, raster.width, min(y + BLOCK, raster.height))[:, columns].astype("f")
        for y in starts(raster.height)
    ]
