"""Opens what `detect` is given: an array, an image, a raster or a Sentinel-1 product."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ..errors import UserError
from .georeference import Georeference, from_dataset
from .raster import (
    IMAGE_SUFFIXES,
    ArrayRaster,
    GdalRaster,
    Raster,
    Window,
    choose_bands,
    open_gdal,
    open_raster,
)
from .scaling import BACKGROUND, UNITS, Scaling, fit_scaling

Source = str | os.PathLike[str] | np.ndarray
PREVIEW_SUFFIX = "_preview"
_SCENE_SUFFIXES = IMAGE_SUFFIXES | {".zip", ".vrt", ".img", ".ntf", ".nitf"}
# TIFFTAG_DATETIME is not among them: it tells when the file was made.
_TIME_TAGS = r"ACQUISITION_?(START_?)?(DATE_?)?(TIME|DATE)|(SENSING|START)_?(START_?)?TIME"


@dataclass
class Scene:
    name: str
    raster: Raster
    scaling: Scaling
    colour: bool
    place: Georeference | None
    time: str | None
    pixel_metres: np.ndarray | None  # (2,) on the ground, along x and y

    @property
    def reading(self) -> str:
        """The units and the band in use, in words."""
        band = self.raster.band_name
        return self.scaling.units + (f", band {band}" if band else "")

    def pixels(self, window: Window) -> np.ndarray:
        """uint8 (h, w, 1 or 3), on the scale of the whole scene."""
        return self.scaling.apply(self.raster.read(*window))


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
    metres = None if pixel_size is None else np.full(2, float(pixel_size))
    if units not in UNITS:
        raise UserError(f"The units '{units}' are unknown. Use one of: {', '.join(UNITS)}.")
    if isinstance(source, np.ndarray):
        raster: Raster = ArrayRaster(source, colour, band)
        yield Scene("array", raster, fit_scaling(raster, rule, units), colour, None, None, metres)
        return
    name = path = os.fspath(source)
    if "://" not in name and not name.startswith("/vsi") and not os.path.exists(name):
        raise UserError(f"There is no file {name}.")
    polarisation = ""
    if Path(name).name == "manifest.safe":
        path = str(Path(name).parent)
    if os.path.isdir(path) or path.lower().endswith(".zip"):
        path, polarisation = _measurement(Path(path), band)
        band = None
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(path, colour, band))
        raster.band_name = polarisation or raster.band_name
        dataset = raster.dataset if isinstance(raster, GdalRaster) else None
        if dataset is None and os.path.exists(f"{path}.aux.xml"):  # A PNG's or JPEG's CRS is there.
            dataset = stack.enter_context(open_gdal(path))
        place = from_dataset(dataset) if dataset else None
        time = _acquisition_time(path, dataset.tags() if dataset else {})
        metres = place.pixel_metres(raster.width / 2, raster.height / 2) if place else metres
        yield Scene(name, raster, fit_scaling(raster, rule, units), colour, place, time, metres)


def _measurement(product: Path, band: int | str | None) -> tuple[str, str]:
    """The GeoTIFF of one polarisation of a GRD product, and that polarisation."""
    if product.is_dir():
        paths = [path.as_posix() for path in product.glob("measurement/*")]
    else:
        try:
            with zipfile.ZipFile(product) as archive:
                paths = [f"/vsizip/{{{product.absolute()}}}/{name}" for name in archive.namelist()]
        except zipfile.BadZipFile:
            raise UserError(f"{product} is not a whole zip file. Download it again.") from None
    pattern = r"measurement/[^./][^/]*?[-_]([hv][hv])[-_.][^/]*tiff?$"
    found = [(m[1].upper(), path) for path in paths if (m := re.search(pattern, path, re.I))]
    found.sort(key=lambda item: (item[0][0] != item[0][1], item[0]))  # co-polarised first
    names = [name for name, _ in found]
    if not found or len(set(names)) < len(names):
        raise UserError(
            f"{product} is not a Sentinel-1 GRD product, which has one measurement/*.tiff for each "
            "polarisation. Give such a product, or one image."
        )
    name, path = found[choose_bands(names, band, False, str(product))[0]]
    return path, name


def _acquisition_time(path: str, tags: dict[str, str]) -> str | None:
    """From the metadata, or from a Sentinel-1 name. A time with no zone is UTC."""
    stated = [value for key, value in tags.items() if re.fullmatch(_TIME_TAGS, key, re.I)]
    named = re.findall(r"s1[a-d][-_].*?[-_](\d{8}t\d{6})", Path(path).name, re.I)
    for text in (*stated, *named):
        try:
            time = datetime.fromisoformat(text.strip().upper())
        except ValueError:
            continue
        time = time.astimezone(UTC) if time.tzinfo else time
        return time.strftime("%Y-%m-%dT%H:%M:%SZ")
    return None


def find_scenes(inputs: Iterable[str]) -> list[str]:
    """The inputs, with each folder replaced by the scenes in and below it."""

    def below(folder: Path) -> Iterator[Path]:
        if folder.suffix.upper() == ".SAFE" or (folder / "manifest.safe").exists():
            yield folder
            return
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "__MACOSX")):
                continue
            if not path.is_dir():
                yield from [path] if path.suffix.lower() in _SCENE_SUFFIXES else []
            elif not path.name.endswith(PREVIEW_SUFFIX) and not folder.resolve().is_relative_to(
                path.resolve()
            ):
                yield from below(path)

    scenes: dict[str, str] = {}
    for name in inputs:
        found = list(map(str, below(Path(name)))) if os.path.isdir(name) else [name]
        if not found:
            raise UserError(f"The folder {name} holds no images.")
        for path in found:
            scenes.setdefault(os.path.realpath(path), path)
    return list(scenes.values())
