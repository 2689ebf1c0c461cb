"""The rules that turn a file's pixels into the 8 bits that a model knows.

A model's config names its rule in `INPUT.SCALING`, and training and detection both come here.
"""

import numpy as np

from .background_rule import BLOCK, BackgroundScaling, fit_background
from .raster import Raster, Window
from .speckle_rule import SpeckleScaling, fit_speckle
from .sweep import sweep

UNITS = ("auto", "amplitude", "power", "db")
BACKGROUND, SPECKLE = RULES = ("background-1", "speckle-1")
Scaling = BackgroundScaling | SpeckleScaling

_STRIPS = 64
_WINDOWS, _WINDOW_SIDE = 5, 192


def fit_scaling(
    raster: Raster, rule: str = BACKGROUND, units: str = "auto", extent: Window | None = None
) -> Scaling:
    """From the whole image or `extent`, or from an even sample of it if it is large."""
    if rule == BACKGROUND and raster.eight_bit:
        return BackgroundScaling("8-bit")
    extent = extent or (0, 0, raster.width, raster.height)
    samples = (_windows if rule == SPECKLE else _strips)(raster, extent)
    if units == "auto" and not _contradicts(samples, raster.declared_units):
        units = raster.declared_units
    if rule == SPECKLE:
        return fit_speckle([window[..., 0] for window in samples], units, raster.integers)
    return fit_background(samples, units, raster.integers)


def _contradicts(samples: list[np.ndarray], units: str) -> bool:
    """Whether the pixels cannot be in the units that their file states."""
    if units == "auto":
        return False
    values = np.concatenate([sample[::4, ::4].ravel() for sample in samples]).astype(float)
    values = values[np.isfinite(values)]
    values = values[(values != 0) & (values != values.min(initial=np.inf))]  # fill
    if not len(values):
        return False
    low, middle, high = np.quantile(values, [0.02, 0.5, 0.98])
    # Speckle spans several dB. Amplitude and power are positive, but for noise taken off.
    return bool(low > 0 and (high < 1.5 or middle > 100)) if units == "db" else bool(middle < -1)


def _windows(raster: Raster, extent: Window) -> list[np.ndarray]:
    def spans(first: int, last: int) -> list[tuple[int, int]]:
        if last - first <= _WINDOWS * _WINDOW_SIDE:
            return [(first, last)]
        starts = first + (np.arange(_WINDOWS) + 0.5) * (last - first) / _WINDOWS - _WINDOW_SIDE / 2
        return [(int(start), int(start) + _WINDOW_SIDE) for start in starts]

    left, top, right, bottom = extent
    # To reach the last rows of a zipped file would unzip all of it.
    rows = spans(top, min(bottom, top + 1024) if raster.sequential else bottom)
    return list(
        sweep(raster, [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in spans(left, right)])
    )


def _strips(raster: Raster, extent: Window) -> list[np.ndarray]:
    def starts(side: int) -> np.ndarray:
        blocks = -(-side // BLOCK)
        return np.linspace(0, blocks - 1, min(blocks, _STRIPS)).round().astype(int) * BLOCK

    left, top, right, bottom = extent
    columns = (starts(right - left)[:, None] + np.arange(BLOCK)).ravel()
    return [
        raster.read(left, y, right, min(y + BLOCK, bottom))[
            :, columns[columns < right - left]
        ].astype("f")
        for y in top + starts(bottom - top)
    ]
