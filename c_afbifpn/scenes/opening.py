"""Opens a file in Pillow or in GDAL, and turns their failures into one sentence."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import UserError
from ..runtime import cores
from ..urls import is_remote, public

PILLOW_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".pgm", ".ppm"}
IMAGE_SUFFIXES = PILLOW_SUFFIXES | {".tif", ".tiff", ".jp2"}
_IMAGE_DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "BMP", "GIF", "WEBP", "PNM"]
# These formats name other files or hosts to read. Only a file called .vrt may do that.
_INDIRECT = {
    "VRT",
    "GTI",
    "GDALG",
    "DERIVED",
    "MRF",
    "STACIT",
    "STACTA",
    "WMS",
    "WMTS",
    "WCS",
    "OGCAPI",
}
_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 64 << 20,  # The default is 5% of the machine's memory.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
}
_LOCAL = {"GTIFF_DIRECT_IO": "YES"}  # An uncompressed window is read alone, without its strips.
_REMOTE = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_HTTP_CONNECTTIMEOUT": 20}


def unreadable(path: str | Path, error: BaseException) -> UserError:
    if is_remote(str(path)):
        # GDAL quotes the address in several forms, some of them with its query and no scheme.
        secrets = set(re.split(r"[/?#&@]", str(path))) - set(re.split(r"/", public(str(path))))
        reason = "it was refused" if any(s in str(error) for s in secrets if s) else error
        return UserError(f"{public(str(path))} could not be read ({reason}). Check the address.")
    return UserError(f"{path} is damaged or is not an image ({error}). Replace or remove it.")


@contextmanager
def open_pillow(path: str | Path) -> Iterator[Image.Image | None]:
    """None for a file that Pillow would clip to 8 bits, or that is too large to read whole."""
    if Path(path).suffix.lower() not in PILLOW_SUFFIXES or not Path(path).is_file():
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
        raise unreadable(path, error) from None


@contextmanager
def open_gdal(path: str | Path) -> Iterator[Any]:
    import rasterio  # Only here, because it slows the start of every command.

    logging.getLogger("rasterio").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    name, suffix = str(path), Path(public(str(path))).suffix.lower()
    options = _GDAL_OPTIONS | (_REMOTE if is_remote(name) else _LOCAL)
    with rasterio.Env(**options, GDAL_NUM_THREADS=cores()) as gdal:
        drivers = _IMAGE_DRIVERS
        if suffix not in IMAGE_SUFFIXES:
            drivers = [d for d in gdal.drivers() if suffix == ".vrt" or d not in _INDIRECT]
        try:
            if Path(f"{name}.msk").is_file():  # GDAL would open it as any format.
                rasterio.io.DatasetReader(f"{name}.msk", driver=_IMAGE_DRIVERS).close()
            dataset = rasterio.io.DatasetReader(name, driver=drivers)
        except (OSError, ValueError) as error:
            raise unreadable(name, error) from None
        with dataset:
            yield dataset
