"""The features of a GeoJSON, GeoPackage, shapefile, KML or CSV file, and what each stands for."""

import json
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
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
        scene: the name of the one that it lies in, or empty.
    """

    shapes: dict[str | None, Any]
    name: str | None
    scene: str
    difficult: bool
    is_area: bool


def read_features(path: Path) -> list[Feature] | None:
    """None for a file with no labels: other JSON or CSV, or detections that nobody checked."""
    suffix = path.suffix.lower()
    if suffix == ".json" and b'"Feature' not in read_head(path):
        return None
    found = _read_csv(path) if suffix == ".csv" else _read_layers(path)
    if found is None:
        return None
    # `match` adds the AIS ships that the radar missed, and a GeoPackage has a layer of scenes.
    found = [item for item in found if item[1].get("status") != "missed"]
    scores = defaultdict(list)
    for _, row, layer in found:
        scores[layer].append(row.get("score"))
    if any(map(are_detections, scores.values())) and not any(
        "review" in row for _, row, _ in found
    ):
        return None
    names = {_first(row, _CLASS_KEYS).lower() for _, row, _ in found}
    if "" in names and names - {"", "area", "aoi"} and "ship" not in names:
        raise ValueError("some of its features have a class, and others have none")
    return [_feature(shapes, row, layer) for shapes, row, layer in found]


type _Found = tuple[dict[str | None, Any], Row, str]  # and the name of one of several layers


def _first(row: Row, keys: tuple[str, ...]) -> str:
    return next((row[key] for key in keys if row.get(key)), "")


def _feature(shapes: dict[str | None, Any], row: Row, layer: str) -> Feature:
    name, review = _first(row, _CLASS_KEYS) or "ship", row.get("review", "").lower()
    if review not in ("", "accepted", "rejected"):
        raise ValueError(f"a review is '{review}', and not accepted, rejected or empty")
    background = review == "rejected" or row.get("is_vessel", "").lower() in ("false", "0", "0.0")
    return Feature(
        shapes,
        None if background else name,
        _first(row, _SCENE_KEYS),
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
        found.append((shapes, row, ""))
    return found


def _read_layers(path: Path) -> list[_Found]:
    content, found = None, []
    if path.suffix.lower() in (".geojson", ".json"):
        content = json.loads(read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # Each shape that is lost is named below.
            layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
            tables = [pyogrio.raw.read(path, layer=name, force_2d=True) for name in layers]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"{path} could not be read: {str(error).partition(';')[0]}") from None
    for layer, (meta, _, geometries, columns) in zip(layers, tables, strict=True):
        crs, keys = meta["crs"], list(map(plain_key, meta["fields"]))
        if content and "crs" not in content:  # GDAL then says degrees, whatever the numbers are.
            crs = PIXELS if content.get("coordinates") == PIXELS else None
        shapes = shapely.from_wkb(geometries, on_invalid="fix")
        if not np.isfinite(shapely.get_coordinates(shapes)).all():
            raise ValueError("a coordinate is not finite")
        for i in np.flatnonzero(shapely.get_num_coordinates(shapes)):
            row = dict(zip(keys, (_text(column[i]) for column in columns), strict=True))
            found.append(({crs: shapes[i]}, row, layer if len(layers) > 1 else ""))
    drawn = sum(bool(f.get("geometry")) for f in (content or {}).get("features", ()))
    if len(found) < drawn:
        raise ValueError(f"{drawn - len(found)} of its features have a wrong type or coordinates")
    return found


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip().removesuffix(".0")
