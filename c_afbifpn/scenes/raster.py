"""Pixels from image files, GDAL rasters and arrays, read in windows."""

import logging
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import UserError
from ..runtime import cores

PILLOW_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".pgm", ".ppm"}
IMAGE_SUFFIXES = PILLOW_SUFFIXES | {".tif", ".tiff", ".jp2"}
Window = tuple[int, int, int, int]
MAX_SIDE = 250_000
_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 64 << 20,  # The default is 5% of the machine's memory.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GTIFF_DIRECT_IO": "YES",  # An uncompressed window is read alone, and not with its strips.
}
_UNIT_WORDS = {"db": r"db|decibels?", "power": r"power|intensity", "amplitude": r"amplitude"}


class Raster(ABC):
    """One grey band, or three colour bands."""

    height: int
    width: int
    band_name = ""
    eight_bit: bool
    integers: bool
    declared_units = "auto"
    block = (1, 1)  # The height and width of what is stored together.
    itemsize = 4  # bytes in a pixel that is read
    packed = False  # A block is decoded whole, however little of it is read.
    sequential = False  # Going back, or far ahead, is slow.

    @abstractmethod
    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        """(h, w, C): uint8 or uint16 with 0 for nodata, or else float32 with NaN for nodata."""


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


def choose_bands(names: list[str], band: int | str | None, colour: bool, source: str) -> list[int]:
    """0-based bands: `band`, or else the first three for `colour`, or else a co-polarised one."""

    def named(word: str) -> list[int]:
        pattern = rf"(?<![a-z]){re.escape(word)}(?![a-z])"
        return [i for i, name in enumerate(names) if re.search(pattern, name, re.IGNORECASE)]

    if band is None:
        return [0, 1, 2] if colour and len(names) >= 3 else (named("vv") + named("hh") + [0])[:1]
    found = [int(band) - 1] if str(band).isdecimal() else named(str(band))
    if not found or not 0 <= found[0] < len(names):
        choices = ", ".join(f"{i} {name}".strip() for i, name in enumerate(names, 1))
        raise UserError(f"{source} has no band {band}. Its bands are: {choices}.")
    return found[:1]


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
        self.bands = choose_bands([""] * count, band, colour or self.eight_bit, name)

    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        return _as_pixels(self.array[y0:y1, x0:x1, self.bands[0] : self.bands[-1] + 1], self.colour)


class GdalRaster(Raster):
    """Whatever rasterio opens. `dataset` is the open file."""

    def __init__(self, dataset: Any, colour: bool, band: int | str | None = None) -> None:
        self.dataset, self.height, self.width = dataset, dataset.height, dataset.width
        self.colour, self.sequential = colour, dataset.name.startswith("/vsizip/")
        if not dataset.count or max(self.height, self.width) > MAX_SIDE:
            raise UserError(
                f"{dataset.name} has {dataset.count} bands of {self.width} x {self.height} pixels. "
                f"Give a raster with at least one band and at most {MAX_SIDE:,} pixels a side."
            )
        names = [
            description or dataset.tags(i).get("POLARISATION", "")
            for i, description in enumerate(dataset.descriptions, 1)
        ]
        kinds = [kind.name for kind in dataset.colorinterp]
        picture = kinds[0] == "red" and dataset.dtypes[0] == "uint8" and not any(names)
        bands = choose_bands(names, band, colour or picture, dataset.name)
        first, self.indexes = bands[0], [i + 1 for i in bands]
        if dataset.count > 1 and len(bands) == 1:
            self.band_name = names[first] or str(first + 1)
        self.scale, self.offset = dataset.scales[first], dataset.offsets[first]
        plain = (self.scale, self.offset) == (1, 0)
        self.palette = None
        if kinds[first] == "palette":
            entries = dataset.colormap(first + 1)
            self.palette = np.array([entries[i][:3] for i in range(len(entries))], np.uint8)
        self.eight_bit = self.palette is not None or (plain and dataset.dtypes[first] == "uint8")
        self.block = dataset.block_shapes[first]
        self.itemsize = {"uint8": 1, "uint16": 2}.get(dataset.dtypes[first], 4) if plain else 4
        self.packed = self.sequential or dataset.driver != "GTiff" or bool(dataset.compression)
        flags = {flag.name for flag in dataset.mask_flag_enums[first]}
        self.nodata = dataset.nodatavals[first] if "nodata" in flags else None
        self.masked = bool(flags & {"per_dataset", "alpha"})
        self.integers = plain and not dataset.dtypes[first].startswith("float")
        tags = {**dataset.tags(), **dataset.tags(first + 1)}
        hints = [value for key, value in tags.items() if key.lower() in ("unit", "units")]
        words = " ".join([dataset.units[first] or "", names[first], *hints]).lower()
        for units, pattern in _UNIT_WORDS.items():
            if re.search(rf"(?<![a-z])({pattern})(?![a-z])", words):
                self.declared_units = units
                break

    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        try:
            values = self.dataset.read(
                self.indexes, window=((y0, y1), (x0, x1)), masked=self.masked
            )
        except OSError as error:
            raise _unreadable(self.dataset.name, error.__cause__ or error) from None
        values, nodata = values.transpose(1, 2, 0), self.nodata
        # GDAL would read the window a second time to find the nodata.
        if nodata is not None and (missing := values == nodata).any():
            values = np.ma.MaskedArray(values, missing)
        if self.palette is not None:
            values = self.palette[np.ma.getdata(values)[..., 0]] * ~np.ma.getmaskarray(values)
        elif (self.scale, self.offset) != (1, 0):
            values = values * self.scale + self.offset
        return _as_pixels(values, self.colour)


def _unreadable(path: str | Path, error: BaseException) -> UserError:
    return UserError(f"{path} is damaged or is not an image ({error}). Replace or remove it.")


@contextmanager
def open_pillow(path: Path) -> Iterator[Image.Image | None]:
    """None for a file that Pillow would clip to 8 bits, or that is too large to read whole."""
    if path.suffix.lower() not in PILLOW_SUFFIXES:
        yield None
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(path)
        with image:
            deep = image.mode in ("I", "F") or any(";16" in str(tile[3]) for tile in image.tile)
            yield None if deep and image.format != "BMP" else image
    except Image.DecompressionBombError:
        yield None
    except (OSError, SyntaxError) as error:
        raise _unreadable(path, error) from None


@contextmanager
def open_gdal(path: str | Path) -> Iterator[Any]:
    import rasterio  # Only here, because it slows the start of every command.

    logging.getLogger("rasterio").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with rasterio.Env(**_GDAL_OPTIONS, GDAL_NUM_THREADS=cores()):
        try:
            dataset = rasterio.open(path)
        except OSError as error:
            raise _unreadable(path, error) from None
        with dataset:
            yield dataset


@contextmanager
def open_raster(path: str | Path, colour: bool, band: int | str | None = None) -> Iterator[Raster]:
    """`colour` reads three or more bands as RGB, and not as polarisations."""
    with open_pillow(Path(path)) as image:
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
