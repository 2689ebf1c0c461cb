"""A GeoPackage with the layers `ships` and `footprints`, and after matching also `missed`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..scenes.georeference import WGS84
from .rows import NUMBERS, SCENE, Row, Sheet
from .shapes import map_shapes

LAYERS = ("ships", "missed", "footprints")
_TYPES = dict.fromkeys(("mmsi", "width", "height"), int) | {
    name: float for names, _ in NUMBERS.values() for name in names
}


def write_geopackage(path: Path, columns: list[str], sheets: list[Sheet], geometry: str) -> None:
    shapes = [shape for sheet in sheets for shape in map_shapes(sheet.found, geometry)]
    rows = [row for sheet in sheets for row in sheet.ships]
    _layer(path, "ships", columns, rows, shapes, "Point" if geometry == "point" else "Polygon")
    if "status" in columns:
        points = [point for sheet in sheets for point in map_shapes(sheet.found.missed, "point")]
        _layer(path, "missed", columns, [r for s in sheets for r in s.missed], points, "Point")
    scenes = [sheet.scene for sheet in sheets if sheet.found.footprint]
    outlines = [shapely.from_wkt(scene["footprint"]) for scene in scenes]
    _layer(path, "footprints", SCENE[:-1], scenes, outlines, "Polygon")


def _layer(
    path: Path, name: str, columns: Sequence[str], rows: list[Row], shapes: list[Any], usual: str
) -> None:
    import pyogrio  # Only here, because it slows the start of every command.

    kinds = {shape.geom_type for shape in shapes} or {usual}
    kinds -= {"Polygon"} if "MultiPolygon" in kinds else set()
    kind = kinds.pop() if len(kinds) == 1 else "Unknown"
    values = [[row[column] for row in rows] for column in columns]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(np.array(shapes, object)),
        [_array(own, _TYPES.get(column)) for column, own in zip(columns, values, strict=True)],
        columns,
        field_mask=[np.array([value is None for value in own], bool) for own in values],
        layer=name,
        driver="GPKG",
        geometry_type=kind,
        promote_to_multi=kind == "MultiPolygon",
        crs=WGS84,
        # The user's own columns may be called fid or geom. GIS programs warn of later versions.
        layer_options={"FID": _unused("fid", columns), "GEOMETRY_NAME": _unused("geom", columns)},
        dataset_options={"VERSION": "1.2"},
    )


def _unused(name: str, columns: Sequence[str]) -> str:
    return _unused(f"{name}_", columns) if name in map(str.lower, columns) else name


def _array(values: list[Any], kind: type | None) -> np.ndarray:
    if kind:
        return np.array([value or 0 for value in values], kind)
    return np.array([v if isinstance(v, str) else json.dumps(v) for v in values], object)


def read_geopackage(path: Path) -> tuple[list[Row], list[Any], list[Row]]:
    """The ships' rows and shapes, and the scenes."""
    import pyogrio

    def layer(name: str) -> tuple[list[Row], list[Any]]:
        if name not in names:
            return [], []
        meta, _, wkb, fields = pyogrio.raw.read(path, layer=name, datetime_as_string=True)
        table = zip(*(field.tolist() for field in fields), strict=True)
        rows = [dict(zip(meta["fields"], row, strict=True)) for row in table]
        return rows, list(shapely.from_wkb(wkb)) if meta["crs"] == WGS84 else [None] * len(rows)

    try:
        names = set(pyogrio.list_layers(path)[:, 0])
        if "ships" not in names:
            raise ValueError("it has no layer called ships")
        (ships, shapes), (missed, points), (scenes, outlines) = map(layer, LAYERS)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise ValueError("it is no GeoPackage") from error
    for scene, outline in zip(scenes, outlines, strict=True):
        scene["footprint"] = outline and outline.wkt
    return ships + missed, shapes + points, scenes
