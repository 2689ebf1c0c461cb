"""Pixels from image files, GDAL rasters and arrays, read in windows."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, ImageOps

from ..errors import UserError
from ..urls import is_remote, public
from .bands import backscatter_bands, named_band, stated_units
from .fill import find_fill
from .opening import open_gdal, open_pillow, unreadable

Window = tuple[int, int, int, int]
MAX_SIDE = 250_000
_SAMPLE_SIDE = 256


class Raster(ABC):
    """One grey band, or three colour bands."""

    height: int
    width: int
    band_name = ""
    eight_bit: bool
    integers: bool
    declared_units = "auto"
    partner: "Raster | None" = None  # the other polarisation of the same file
    white_fill = False  # The file's nodata is 255, as its brightest ships are.
    block = (1, 1)  # The height and width of what is stored together.
    itemsize = 4  # bytes in a pixel that is read
    packed = False  # A block is decoded whole, however little of it is read.
    sequential = False  # Going back, or far ahead, is slow.

    @abstractmethod
    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        """(h, w, C): uint8 or uint16 with 0 for nodata, or else float32 with NaN for nodata."""

    def without_white_fill(self, pixels: np.ndarray) -> np.ndarray:
        """For a whole tile, and not for the slabs that it is read in, whose edges cut ships."""
        if not self.white_fill:
            return pixels
        return pixels * ~find_fill((pixels == 255).all(2), pixels[..., 0] > 127)[..., None]


def _as_pixels(values: np.ndarray, colour: bool) -> np.ndarray:
    """Fill in masked values, take the magnitude of complex ones, and make colour grey."""
    if values.dtype in (np.uint8, np.uint16):
        values = np.ma.filled(values, 0)
        if values.shape[2] == 3 and not colour:
            return cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)[..., None]
        return values
    values = np.abs(values) if np.iscomplexobj(values) else values
    with np.errstate(over="ignore"):
        return np.ma.filled(values.astype(np.float32, copy=False), np.nan)


def _middle(height: int, width: int) -> tuple[tuple[int, int], ...]:
    starts = (max(side - _SAMPLE_SIDE, 0) // 2 for side in (height, width))
    return tuple(
        (at, min(at + _SAMPLE_SIDE, side)) for at, side in zip(starts, (height, width), strict=True)
    )


class ArrayRaster(Raster):
    """An (H, W), (H, W, bands) or (bands, H, W) array, masked or not. Colour is RGB."""

    def __init__(
        self,
        array: np.ndarray,
        colour: bool,
        band: int | str | None = None,
        name: str = "The array",
    ) -> None:
        if array.ndim == 2:
            array = array[..., None]
        elif array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
            array = array.transpose(1, 2, 0)
        if (
            array.ndim != 3
            or array.shape[2] > 4
            or not array.size
            or array.dtype.kind not in "uifc"
        ):
            raise UserError(
                f"{name} must be numbers of shape (H, W) or (H, W, up to 4 bands), "
                f"not {array.dtype} of shape {array.shape}."
            )
        self.array, self.colour = array, colour
        self.height, self.width, count = array.shape
        self.eight_bit, self.integers = array.dtype == np.uint8, array.dtype.kind != "f"
        sample = array[*(slice(*span) for span in _middle(self.height, self.width))]
        if band is not None:
            self.bands = [named_band([""] * count, band, name)]
        elif (colour or self.eight_bit) and count >= 3:
            self.bands = [0, 1, 2]
        else:
            self.bands = backscatter_bands([""] * count, lambda i: sample[..., i])

    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        return _as_pixels(self.array[y0:y1, x0:x1, self.bands[0] : self.bands[-1] + 1], self.colour)


class GdalRaster(Raster):
    """Whatever rasterio opens. `dataset` is the open file."""

    def __init__(self, dataset: Any, colour: bool, band: int | str | None = None) -> None:
        self.dataset, self.height, self.width = dataset, dataset.height, dataset.width
        self.colour, self.sequential = colour, dataset.name.startswith("/vsizip/")
        if not dataset.count or max(self.height, self.width) > MAX_SIDE:
            raise UserError(
                f"{public(dataset.name)} has {dataset.count} bands of {self.width} x {self.height} "
                f"pixels. Give a raster with a band, and at most {MAX_SIDE:,} pixels a side."
            )
        names = [
            description or dataset.tags(i).get("POLARISATION", "")
            for i, description in enumerate(dataset.descriptions, 1)
        ]
        kinds = [kind.name for kind in dataset.colorinterp]
        picture = kinds[0] == "red" and dataset.dtypes[0] == "uint8" and not any(names)
        if band is not None:
            bands = [named_band(names, band, public(dataset.name))]
        elif (colour or picture) and dataset.count >= 3:
            bands = [0, 1, 2]
        else:
            sample = partial(self._read, window=_middle(self.height, self.width), masked=True)
            chosen = backscatter_bands(names, lambda i: sample(i + 1))
            bands = chosen[:1]
            self.partner = GdalRaster(dataset, colour, chosen[1] + 1) if chosen[1:] else None
        first, self.indexes = bands[0], [i + 1 for i in bands]
        if dataset.count > 1 and len(bands) == 1:
            self.band_name = names[first] or str(first + 1)
        self._describe_values(first, kinds[first] == "palette")
        tags = {**dataset.tags(), **dataset.tags(first + 1)}
        hints = [value for key, value in tags.items() if key.lower() in ("unit", "units")]
        self.declared_units = stated_units(
            " ".join([dataset.units[first] or "", names[first], *hints])
        )

    def _describe_values(self, band: int, indexed: bool) -> None:
        dataset, kind = self.dataset, self.dataset.dtypes[band]
        self.scale, self.offset = dataset.scales[band], dataset.offsets[band]
        plain = (self.scale, self.offset) == (1, 0)
        # GDAL may give such a file a palette too, which has only 8 bits.
        self.inverted = "MINISWHITE" in dataset.tags(ns="IMAGE_STRUCTURE") and kind[0] == "u"
        self.inverted &= "NBITS" not in dataset.tags(band + 1, ns="IMAGE_STRUCTURE")
        self.palette = None
        if indexed and not self.inverted:
            entries = dataset.colormap(band + 1)
            self.palette = np.zeros((1 << 16, 3), np.uint8)
            self.palette[: len(entries)] = [entries[i][:3] for i in range(len(entries))]
        self.eight_bit = self.palette is not None or (plain and kind == "uint8")
        self.integers = plain and not kind.startswith("float")
        self.block = dataset.block_shapes[band]
        self.itemsize = {"uint8": 1, "uint16": 2}.get(kind, 4) if plain else 4
        stored_plainly = dataset.driver == "GTiff" and not dataset.compression
        self.packed = self.sequential or is_remote(dataset.name) or not stored_plainly
        flags = {flag.name for flag in dataset.mask_flag_enums[band]}
        self.masked = bool(flags & {"per_dataset", "alpha"})
        self.nodata = dataset.nodatavals[band] if "nodata" in flags else None
        if self.nodata == 255 and self.eight_bit and self.palette is None:
            self.nodata, self.white_fill = None, True

    def _read(self, indexes: Any, window: Any, masked: bool) -> np.ndarray:
        try:
            return self.dataset.read(indexes, window=window, masked=masked)
        except (OSError, ValueError) as error:
            raise unreadable(self.dataset.name, error.__cause__ or error) from None

    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        values = self._read(self.indexes, ((y0, y1), (x0, x1)), self.masked).transpose(1, 2, 0)
        # GDAL would read the window a second time to find the nodata.
        if self.nodata is not None and (missing := values == self.nodata).any():
            values = np.ma.MaskedArray(values, missing)
        values = ~values if self.inverted else values
        if self.palette is not None:
            values = self.palette[np.ma.getdata(values)[..., 0]] * ~np.ma.getmaskarray(values)
        elif (self.scale, self.offset) != (1, 0):
            values = values * np.float32(self.scale) + np.float32(self.offset)
        return _as_pixels(values, self.colour)


@contextmanager
def open_raster(path: str | Path, colour: bool, band: int | str | None = None) -> Iterator[Raster]:
    """`colour` reads three or more bands as RGB, and not as polarisations."""
    with open_pillow(path) as image:
        if image is not None:
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            with warnings.catch_warnings(action="ignore"):  # Palettes with transparency warn.
                array = np.asarray(ImageOps.exif_transpose(image).convert(mode))
    if image is not None:
        yield ArrayRaster(array, colour, band, str(path))
    else:
        with open_gdal(path) as dataset:
            yield GdalRaster(dataset, colour, band)


def read_header(path: Path) -> tuple[int, int, int]:
    """Width and height when upright, and the EXIF orientation, without decoding pixels."""
    with open_pillow(path) as image:
        if image is not None:
            # Asking a PNG with no EXIF in its header for its EXIF would decode it.
            exif = image.getexif() if "exif" in image.info or image.format != "PNG" else {}
            orientation = exif.get(ExifTags.Base.Orientation, 1)
            width, height = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
            return width, height, orientation
    with open_gdal(path) as dataset:
        return dataset.width, dataset.height, 1
