"""Whole image files as a model sees them."""

from pathlib import Path

import numpy as np

from .opening import PILLOW_SUFFIXES, open_gdal
from .placing import find_place
from .raster import open_raster
from .scaling import BACKGROUND, fit_scaling


def read_image(
    path: str | Path,
    colour: bool = True,
    units: str = "auto",
    rule: str = BACKGROUND,
    band: int | None = None,
) -> np.ndarray:
    """A whole image, upright, as uint8 (H, W, 1) or RGB (H, W, 3)."""
    with open_raster(path, colour, band) as raster:
        scaling = fit_scaling(raster, rule, units)
        return scaling.apply(
            raster.without_white_fill(raster.read(0, 0, raster.width, raster.height))
        )


def pixel_size(path: str | Path) -> float | None:
    """In metres, to three digits, if the file is a georeferenced raster."""
    if Path(path).suffix.lower() in PILLOW_SUFFIXES:
        return None
    with open_gdal(path) as dataset:
        place, middle = (
            find_place(dataset, None, str(path)),
            (dataset.width / 2, dataset.height / 2),
        )
    return float(f"{place.pixel_metres(*middle).min():.3g}") if place else None
