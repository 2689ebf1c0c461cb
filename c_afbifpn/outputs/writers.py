"""Writes detections in the format that the file's extension names."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..atomic import replacing
from ..errors import UserError
from .geopackage import write_geopackage
from .kml import write_kml
from .review import write_review
from .rows import CORNERS, GENERATOR, Row, Sheet, tabulate
from .shapes import GEOMETRIES, map_shapes

if TYPE_CHECKING:
    from ..inference import Detections

MAPS = (".geojson", ".gpkg", ".kml")  # They need georeferencing.
FORMULA = ("=", "+", "-", "@")  # A spreadsheet would run text that starts so.
MAX_CELL = 32_000  # characters, in a spreadsheet


def _as_text(value: Any) -> Any:
    if not (isinstance(value, str) and value.lstrip().startswith(FORMULA)):
        return value
    return value if value[1:].replace(".", "", 1).isdecimal() and value[0] == "-" else f"'{value}"


def _csv(path: Path, columns: list[str], sheets: list[Sheet], _: str) -> None:
    """A scene's first row also holds its footprint."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, [*columns, "footprint"]))
    for sheet in sheets:
        outline = sheet.found.footprint or ""
        for row in (*sheet.ships, *sheet.missed):
            writer.writerow([*map(_as_text, row.values()), outline * (len(outline) < MAX_CELL)])
            outline = ""
    path.write_bytes(text.getvalue().encode())


def _geojson(path: Path, _: list[str], sheets: list[Sheet], geometry: str) -> None:
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": row}
        for sheet in sheets
        for found, rows in ((sheet.found, sheet.ships), (sheet.found.missed, sheet.missed))
        for row, shape in zip(rows, map_shapes(found, geometry), strict=True)
    ]
    scenes = [sheet.scene for sheet in sheets]
    content = {"type": "FeatureCollection", "features": features, "scenes": scenes}
    path.write_text(json.dumps(content))


def _coco(path: Path, _: list[str], sheets: list[Sheet], __: str) -> None:
    names = dict.fromkeys(name for sheet in sheets for name in sheet.found.class_names)
    ids = {name: i for i, name in enumerate(names, 1)}
    images: list[Row] = []
    annotations: list[Row] = []
    for number, sheet in enumerate(sheets, 1):
        scene = _filled(sheet.scene | {"missed": list(map(_filled, sheet.missed)) or None})
        images.append({"id": number, "file_name": scene.pop("image"), **scene})
        for row in sheet.ships:
            x0, y0, x1, y1 = corners = [row.pop(key) for key in CORNERS]
            if None in corners:
                raise UserError("COCO needs boxes, and these ships have none. Write .csv or .gpkg.")
            annotation = {
                "id": len(annotations) + 1,
                "image_id": number,
                "category_id": ids[row.pop("class")],
                "bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)],
                "area": round((x1 - x0) * (y1 - y0), 2),
                "iscrowd": 0,
            }
            own = _filled(row | {"image": None, "id": None, "ship_id": row["id"]})
            annotations.append(annotation | own | annotation)
    content = {
        "info": {"description": GENERATOR},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": i, "name": name} for name, i in ids.items()],
    }
    path.write_text(json.dumps(content))


def _filled(row: Row) -> Row:
    return {key: value for key, value in row.items() if value is not None}


_WRITERS = {
    ".geojson": _geojson,
    ".gpkg": write_geopackage,
    ".kml": write_kml,
    ".csv": _csv,
    ".json": _coco,
    ".html": write_review,
}
FORMATS = ".geojson, .gpkg, .kml, .csv, .json (COCO) or .html"


def choose_writer(path: str | Path) -> Callable[[Path, list[str], list[Sheet], str], None]:
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise UserError(f"The output {path} must end in {FORMATS}.")
    return _WRITERS[suffix]


def write_detections(
    results: Detections | Sequence[Detections], path: str | Path, geometry: str = "box"
) -> None:
    """`geometry` is "box", "hull" or "point", for the formats that are maps."""
    if geometry not in GEOMETRIES:
        raise UserError(f"The geometry '{geometry}' is unknown. Use {', '.join(GEOMETRIES)}.")
    write = choose_writer(path)
    columns, sheets = tabulate(results if isinstance(results, Sequence) else [results])
    with replacing(path) as partial:
        write(partial, columns, sheets, geometry)
