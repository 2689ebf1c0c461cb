"""The features of a GeoJSON, GeoPackage, shapefile, KML or CSV file, and what each stands for."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyogrio
import shapely

from ..errors import UserError
from ..scenes.georeference import WGS84
from .files import are_detections, read_bytes, read_head
from .table import Row, number, plain_key, read_table

VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".fgb", ".kml", ".csv")
PIXELS, PLAIN = "pixels", "plain"  # in place of a CRS. Plain x and y may be pixels, or on a map.
AREA = r"(?i)(^|[._ -])(area|aoi)$"
_CLASS_KEYS = ("class", "class_name", "classname", "label", "category", "kind")
_SCENE_KEYS = ("image", "scene_id", "scene", "filename", "file_name")
_COLUMNS = [  # in the order in which they are preferred
    (("xmin", "ymin", "xmax", "ymax"), PLAIN),
    (("detect_lon", "detect_lat"), WGS84),  # xView3's
    *(((lon, "lat"), WGS84) for lon in ("lon", "long", "lng")),
    (("longitude", "latitude"), WGS84),
    (("detect_scene_column", "detect_scene_row"), PIXELS),
    *(((column, "row"), PIXELS) for column in ("column", "col")),
    (("x", "y"), PLAIN),
]


@dataclass
class Feature:
    """
    Attributes:
        shapes: the same geometry by CRS, the most trusted first. A CRS of None is unstated.
        name: its class, or None for what is known to be background.
        scene: the name of the one that it lies in, if it says.
    """

    shapes: dict[str | None, Any]
    name: str | None
    scene: str | None
    difficult: bool
    is_area: bool


def read_features(path: Path) -> list[Feature] | None:
    """None for a file with no labels: other JSON or CSV, or detections that nobody checked."""
    suffix = path.suffix.lower()
    if suffix == ".json" and b'"Feature' not in read_head(path):
        return None
    found = _read_csv(path) if suffix == ".csv" else list(_read_layers(path))
    if found is None:
        return None
    checked = any("review" in row for _, row, _ in found)
    if not checked and are_detections([row.get("score") or None for _, row, _ in found]):
        return None
    return [_feature(shapes, row, layer) for shapes, row, layer in found]


type _Found = tuple[dict[str | None, Any], Row, str]  # shapes, properties, the layer's name


def _feature(shapes: dict[str | None, Any], row: Row, layer: str) -> Feature:
    def first(keys: tuple[str, ...]) -> str | None:
        return next((row[key] for key in keys if row.get(key)), None)

    name, review = first(_CLASS_KEYS) or "ship", row.get("review", "").lower()
    if review not in ("", "accepted", "rejected"):
        raise ValueError(f"a review is '{review}', and not accepted, rejected or empty")
    background = review == "rejected" or row.get("is_vessel", "").lower() in ("false", "0", "0.0")
    return Feature(
        shapes,
        None if background else name,
        first(_SCENE_KEYS),
        difficult=row.get("confidence", "").lower() == "low",
        is_area=bool(re.search(AREA, layer) or re.search(AREA, name)),
    )


def _read_csv(path: Path) -> list[_Found] | None:
    rows = read_table(path, {"wkt", *(names[0] for names, _ in _COLUMNS)})
    if rows is None:
        return None
    found: list[_Found] = []
    for i, row in enumerate(rows, 1):
        shapes: dict[str | None, Any] = {}
        if "wkt" in row:
            shapes[PLAIN] = shapely.from_wkt(row["wkt"], on_invalid="ignore")
        for names, crs in _COLUMNS:
            if crs not in shapes and all(name in row for name in names):
                values = [number(row[name]) + 0.5 * (crs == PIXELS) for name in names]
                shapes[crs] = shapely.box(*values) if len(values) == 4 else shapely.Point(values)
        if not shapes or None in shapes.values():
            raise ValueError(f"row {i} has no position")
        found.append((shapes, row, path.stem))
    return found


def _read_layers(path: Path) -> Iterator[_Found]:
    stated = None
    if path.suffix.lower() in (".geojson", ".json"):
        content = json.loads(read_bytes(path))
        # Without a `crs` GDAL says degrees, whatever the numbers are.
        stated = PIXELS if content.get("coordinates") == PIXELS else "crs" in content
    try:
        for layer, kind in pyogrio.list_layers(path):
            if kind is None:
                continue
            meta, _, geometries, columns = pyogrio.raw.read(path, layer=layer, force_2d=True)
            crs = PIXELS if stated == PIXELS else None if stated is False else meta["crs"]
            keys = list(map(plain_key, meta["fields"]))
            title = path.stem if re.search(AREA, path.stem) else layer
            for i, shape in enumerate(shapely.from_wkb(geometries, on_invalid="fix")):
                if shape is not None and not shape.is_empty:
                    yield (
                        {crs: shape},
                        dict(zip(keys, (_text(c[i]) for c in columns), strict=True)),
                        title,
                    )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"{path} could not be read: {str(error).partition(';')[0]}") from None


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip().removesuffix(".0")
