"""Where and when an image was taken, from whichever of its files says so."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .georeference import Georeference, from_affine, from_control_points, from_rpcs, is_on_earth
from .sentinel1 import Annotation, usual_incidences

# TIFFTAG_DATETIME is not among them: it tells when the file was made.
_TIME_TAGS = r"ACQUISITION_?(START_?)?(DATE_?)?(TIME|DATE)|(SENSING|START)_?(START_?)?TIME"
_STAMP = r"(\d{8}t\d{6})"


@dataclass
class Timing:
    """The first row's time in UTC, and the seconds from row to row, where rows are the radar's."""

    start: datetime
    row_seconds: float = 0.0

    def text(self, row: float = 0.0) -> str:
        time = self.start + timedelta(seconds=row * self.row_seconds)
        return time.isoformat(timespec="milliseconds" if self.row_seconds else "seconds") + "Z"


def side_files(path: Path) -> list[Path]:
    """Those that exist, of the files beside an image that GDAL or we would read."""
    suffix = path.suffix.lower()
    endings = [
        suffix[:2] + suffix[-1:] + "w",
        suffix + "w",
        ".wld",
        ".prj",
        ".rpb",
        "_rpc.txt",
        ".tab",
        ".hdr",
    ]
    endings += [f"{path.suffix}.{added}" for added in ("aux.xml", "msk", "prj")]
    names = (path.stem + spelt for end in endings for spelt in dict.fromkeys([end, end.upper()]))
    return [side for name in names if (side := path.parent / name).is_file()]


def find_place(dataset: Any, annotation: Annotation | None, name: str) -> Georeference | None:
    """None unless the rasterio dataset, or its annotation, has a place on the Earth."""
    place = _stated_place(dataset, annotation, name)
    if place is not None:
        place.check(dataset.width, dataset.height, name)
    return place


def _stated_place(dataset: Any, annotation: Annotation | None, name: str) -> Georeference | None:
    if not dataset.transform.is_identity and is_on_earth(crs := dataset.crs or _prj(dataset.name)):
        return from_affine(dataset.transform, crs)
    points, crs = dataset.gcps
    table = np.array([[p.col, p.row, p.x, p.y, p.z or 0] for p in points]).reshape(-1, 5)
    if annotation and _is_whole(dataset, annotation, table):
        return annotation.georeference(dataset.width, dataset.height)
    if len(table) and is_on_earth(crs):
        pixels, places, incidences = table[:, :2], table[:, 2:4], None
        words = f"{Path(name).name} {dataset.tags().get('TIFFTAG_IMAGEDESCRIPTION')}"
        if annotation and len(annotation.grid) == len(table):
            incidences = annotation.grid[:, 5]
        elif re.search(r"^s1[a-d][-_]|sentinel-1", words, re.I) and crs.is_geographic:
            incidences = usual_incidences(pixels, places)
        if incidences is not None:
            pixels = pixels + 0.5 * _is_native(pixels)
        return from_control_points(pixels, places, crs, table[:, 4], incidences)
    if annotation and len(annotation.grid):
        raise UserError(
            f"{name} has {dataset.width} x {dataset.height} pixels and no control points, and its "
            f"annotation is for {annotation.size[0]:.0f} x {annotation.size[1]:.0f}. "
            "Give the whole product."
        )
    return from_rpcs(dataset.rpcs) if dataset.rpcs else None


def _is_native(pixels: np.ndarray) -> bool:
    """Sentinel-1's own control points count from the first pixel's centre, in whole pixels."""
    return bool((pixels % 1 == 0).all())


def _is_whole(dataset: Any, annotation: Annotation, table: np.ndarray) -> bool:
    """Whether the image is all of the annotated product, perhaps resampled, and no cut of it."""
    factors = annotation.size / [dataset.width, dataset.height]
    if not len(annotation.grid) or abs(factors[0] / factors[1] - 1) > 0.01:
        return False
    if len(table) != len(annotation.grid):
        return not len(table)
    return bool(np.abs(table[:, :2] - annotation.grid[:, :2] / factors).max() < 2)


def _prj(image: str) -> Any:
    """GDAL reads a world file, but for most formats not the CRS that ArcGIS writes beside it."""
    from rasterio.crs import CRS

    for path in side_files(Path(image)):
        if path.suffix.lower() == ".prj":
            try:
                return CRS.from_user_input(path.read_text("utf-8-sig").strip())
            except ValueError:
                raise UserError(f"{path} does not hold a CRS. Save it again as WKT.") from None
    return None


def find_timing(name: str, dataset: Any, annotation: Annotation | None) -> Timing | None:
    """From the annotation, the metadata, or the file's own Sentinel-1 name. No zone is UTC."""
    rows = dataset.height if dataset and dataset.transform.is_identity else 0
    points = dataset.gcps[0] if rows else []
    # In a cut or a resampled copy, the control points still span the product's rows.
    first, last = (
        f(p.row for p in points) if points else end for f, end in ((min, 0), (max, rows))
    )
    if annotation:
        return _spanning(
            annotation.start, annotation.line_seconds * (annotation.size[1] - 1), first, last
        )
    tags = dataset.tags() if dataset else {}
    stated = [value for key, value in tags.items() if re.fullmatch(_TIME_TAGS, key, re.I)]
    named = re.search(rf"s1[a-d][-_].*?[-_]{_STAMP}(?:[-_]{_STAMP})?", Path(name).name, re.I)
    start = next(filter(None, map(_parse, [*stated, named[1] if named else ""])), None)
    if start and named and points and (stop := _parse(named[2] or "")):
        return _spanning(start, (stop - start).total_seconds(), first, last)
    return Timing(start) if start else None


def _spanning(start: datetime, seconds: float, first: float, last: float) -> Timing:
    step = seconds / (last - first) if last > first else 0.0
    return Timing(start - timedelta(seconds=first * step), step)


def stated_time(text: str) -> Timing:
    """The user's own, for a scene that tells none."""
    if (time := _parse(text)) is None or not re.search(r"[T ]\d", text.strip(), re.I):
        raise UserError(f"The time {text} cannot be read. Give it in UTC, as 2021-01-05T13:52:40.")
    return Timing(time)


def _parse(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
