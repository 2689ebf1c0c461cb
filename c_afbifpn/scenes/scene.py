"""Opens what `detect` is given: an array, an image, a raster or a product of several files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..urls import is_remote, public
from .bands import named_band
from .georeference import Georeference
from .opening import open_gdal
from .placing import Timing, find_place, find_timing, side_files
from .products import Files, polarisation, product_files, read_annotation
from .raster import ArrayRaster, GdalRaster, Raster, Window, open_raster
from .scaling import BACKGROUND, SPECKLE, UNITS, Scaling, fit_scaling

Source = str | os.PathLike[str] | np.ndarray | Files


@dataclass
class Scene:
    """
    Attributes:
        rasters: one, or two polarisations of one size.
        pixel_metres: (2,) on the ground, along x and y.
        extent: the part that is searched, and that the scaling is fitted to. None is all.
    """

    name: str
    rasters: list[Raster]
    rule: str
    units: str
    pixel_metres: np.ndarray | None
    place: Georeference | None = None
    timing: Timing | None = None
    extent: Window | None = field(default=None, init=False)

    @property
    def raster(self) -> Raster:
        return self.rasters[0]

    @cached_property
    def scalings(self) -> list[Scaling]:
        return [fit_scaling(raster, self.rule, self.units, self.extent) for raster in self.rasters]

    @property
    def reading(self) -> str:
        """The units and the bands in use, in words."""
        bands = " + ".join(raster.band_name for raster in self.rasters)
        return self.scalings[0].units + (f", band {bands}" if bands else "")

    def pixels(self, window: Window) -> np.ndarray:
        """uint8 (h, w, 1 or 3) of the first raster, as the model's rule scales them."""
        return self.scalings[0].apply(self.raster.without_white_fill(self.raster.read(*window)))


@contextmanager
def open_scene(
    source: Source,
    colour: bool,
    band: int | str | None = None,
    units: str = "auto",
    rule: str = BACKGROUND,
    pixel_size: float | None = None,
) -> Iterator[Scene]:
    """`pixel_size`, in metres, counts only where the file does not tell."""
    if pixel_size is not None and not 0.01 <= pixel_size <= 10_000:
        raise UserError(f"The pixel size is {pixel_size}. Give it in metres, from 0.01 to 10,000.")
    if units not in UNITS:
        raise UserError(f"The units '{units}' are unknown. Use one of: {', '.join(UNITS)}.")
    metres = None if pixel_size is None else np.full(2, float(pixel_size))
    if isinstance(source, np.ndarray):
        yield Scene("array", [ArrayRaster(source, colour, band)], rule, units, metres)
        return
    given = source if isinstance(source, tuple) else (os.fspath(source),)
    name, files = public(given[0]), _files(given)
    named = len(files) > 1 or files != given
    if named and band is not None and polarisation(files[0]):
        files, band = (files[named_band(list(map(polarisation, files)), band, name)],), None
    # Only `speckle-1` puts two polarisations on one scale.
    count = 2 if rule == SPECKLE else 1
    with ExitStack() as stack:
        rasters = [
            stack.enter_context(open_raster(path, colour, band)) for path in _pair(files)[:count]
        ]
        for raster, path in zip(rasters, _pair(files), strict=False):
            raster.band_name = polarisation(path) if named else raster.band_name
        first = rasters[0]
        if any((r.width, r.height) != (first.width, first.height) for r in rasters):
            raise UserError(
                f"{name} and its other polarisation differ in size. Choose one with --band."
            )
        rasters += [first.partner] if first.partner and len(rasters) < count else []
        dataset = first.dataset if isinstance(first, GdalRaster) else None
        if dataset is None and side_files(Path(files[0])):
            dataset = stack.enter_context(open_gdal(files[0]))
        annotation = read_annotation(files[0])
        place = find_place(dataset, annotation, name) if dataset else None
        metres = place.pixel_metres(first.width / 2, first.height / 2) if place else metres
        yield Scene(
            name,
            rasters,
            rule,
            units,
            metres,
            place,
            find_timing(public(files[0]), dataset, annotation),
        )


def _files(given: Files) -> Files:
    path = given[0]
    if is_remote(path) or path.startswith("/vsi"):
        return given
    if not os.path.exists(path):
        raise UserError(f"There is no file {path}.")
    path = str(Path(path).parent) if Path(path).name == "manifest.safe" else path
    return (
        product_files(Path(path)) if os.path.isdir(path) or path.lower().endswith(".zip") else given
    )


def _pair(files: Files) -> Files:
    """The first file, and a cross-polarised one if there is one."""
    return (files[0], *[path for path in files[1:] if polarisation(path) in ("VH", "HV")][:1])
