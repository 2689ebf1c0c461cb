"""Pixels from image files, GDAL rasters and arrays, read in windows and scaled as a whole."""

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
from .scaling import BLOCK, Scaling, fit_scaling

PILLOW_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".pgm", ".ppm"}
IMAGE_SUFFIXES = PILLOW_SUFFIXES | {".tif", ".tiff", ".jp2"}
MAX_SIDE = 250_000
SAMPLE_STRIPS = 64
_UNIT_WORDS = {"db": r"db|decibels?", "power": r"power|intensity", "amplitude": r"amplitude"}


class Raster(ABC):
    """One grey band, or three colour bands."""

    height: int
    width: int
    band_name = ""
    eight_bit: bool
    integers: bool
    declared_units = "auto"

    @abstractmethod
    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        """(h, w, C): uint8 with 0 for nodata, or else float32 with NaN for nodata."""

    def fit_scaling(self, units: str = "auto") -> Scaling:
        """From the whole image, or from an even grid of blocks if it is large."""
        if self.eight_bit:
            return Scaling("8-bit")
        columns = (_block_starts(self.width)[:, None] + np.arange(BLOCK)).ravel()
        strips = [
            self.read(0, y, self.width, min(y + BLOCK, self.height))[
                :, columns[columns < self.width]
            ]
            for y in _block_starts(self.height)
        ]
        return fit_scaling(strips, self.declared_units if units == "auto" else units, self.integers)


def _block_starts(side: int) -> np.ndarray:
    blocks = -(-side // BLOCK)
    return np.linspace(0, blocks - 1, min(blocks, SAMPLE_STRIPS)).round().astype(int) * BLOCK


def _as_pixels(values: np.ndarray) -> np.ndarray:
    """Fill in masked values, and take the magnitude of complex ones."""
    if values.dtype == np.uint8:
        return np.ma.filled(values, 0)
    values = np.abs(values) if np.iscomplexobj(values) else values
    with np.errstate(over="ignore"):
        return np.ma.filled(values.astype(np.float32), np.nan)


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
        self.array = array
        self.height, self.width, count = array.shape
        self.eight_bit, self.integers = array.dtype == np.uint8, array.dtype.kind != "f"
        self.bands = choose_bands([""] * count, band, colour or self.eight_bit, name)

    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        return _as_pixels(self.array[y0:y1, x0:x1, self.bands[0] : self.bands[-1] + 1])


class GdalRaster(Raster):
    """Whatever rasterio opens. `dataset` is the open file."""

    def __init__(self, dataset: Any, colour: bool, band: int | str | None = None) -> None:
        self.dataset, self.height, self.width = dataset, dataset.height, dataset.width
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
        self.integers = plain and not dataset.dtypes[first].startswith("float")
        tags = {**dataset.tags(), **dataset.tags(first + 1)}
        hints = [value for key, value in tags.items() if key.lower() in ("unit", "units")]
        words = " ".join([dataset.units[first] or "", names[first], *hints]).lower()
        for units, pattern in _UNIT_WORDS.items():
            if re.search(rf"(?<![a-z])({pattern})(?![a-z])", words):
                self.declared_units = units
                break

    def read(self, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        window = ((y0, y1), (x0, x1))
        try:
            values = self.dataset.read(self.indexes, window=window, masked=True).transpose(1, 2, 0)
        except OSError as error:
            raise _unreadable(self.dataset.name, error.__cause__ or error) from None
        if self.palette is not None:
            return self.palette[values.data[..., 0]] * ~np.ma.getmaskarray(values)
        if (self.scale, self.offset) != (1, 0):
            values = values * self.scale + self.offset
        return _as_pixels(values)


def _unreadable(path: str | Path, error: BaseException) -> UserError:
    return UserError(f"{path} is damaged or is not an image ({error}). Replace or remove it.")


@contextmanager
def _open_pillow(path: Path) -> Iterator[Image.Image | None]:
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
    # GDAL's default cache is 5% of the machine's memory. This holds a row of a scene's tiles.
    with rasterio.Env(GDAL_CACHEMAX=160 << 20, GDAL_PNG_WHOLE_IMAGE_OPTIM="NO"):
        try:
            dataset = rasterio.open(path)
        except OSError as error:
            raise _unreadable(path, error) from None
        with dataset:
            yield dataset


@contextmanager
def open_raster(path: str | Path, colour: bool, band: int | str | None = None) -> Iterator[Raster]:
    """`colour` reads three or more bands as RGB, and not as polarisations."""
    with _open_pillow(Path(path)) as image:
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
    with _open_pillow(path) as image:
        if image is not None:
            # Asking a PNG with no EXIF in its header for its EXIF would decode it.
            exif = image.getexif() if "exif" in image.info or image.format != "PNG" else {}
            orientation = exif.get(ExifTags.Base.Orientation, 1)
            width, height = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
            return width, height, orientation
    with open_gdal(path) as dataset:
        return dataset.width, dataset.height, 1


def to_modality(pixels: np.ndarray, colour: bool) -> np.ndarray:
    """uint8 (H, W, C) -> the same, but with one channel unless `colour`."""
    if colour or pixels.shape[2] == 1:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]


def read_image(path: str | Path, colour: bool = True, units: str = "auto") -> np.ndarray:
    """A whole image, upright, as uint8 (H, W, 1) or RGB (H, W, 3)."""
    with open_raster(path, colour) as raster:
        pixels = raster.fit_scaling(units).apply(raster.read(0, 0, raster.width, raster.height))
    return to_modality(pixels, colour)


def verify_image(path: str | Path) -> None:
    """Raise if the pixels cannot be decoded."""
    with _open_pillow(Path(path)) as image:
        if image is not None:
            image.draft("L", (1, 1))  # A JPEG is then read whole, but decoded at an eighth.
            image.load()
    if image is None:
        read_image(path)
