"""The rows in a file of detections, whichever format it has."""

import csv
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import shapely

from .. import tables
from ..errors import UserError
from .geopackage import read_geopackage
from .kml import read_kml
from .review import read_review
from .rows import CORNERS, Row
from .writers import FORMULA

MAX_BYTES = 1 << 30
MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    SyntaxError,
    RecursionError,
    csv.Error,
    shapely.errors.ShapelyError,
)
_ALIASES = {
    **tables.PLACE_AND_TIME,
    "length_m": ("lengthm", "length", "vessellengthm"),
    "incidence_deg": ("incidencedeg", "incidence"),
    "id": ("id",),
    "score": ("score",),
}


@dataclass
class Contents:
    """`shapes` are shapely's, or None. `header` has the columns of a table, even an empty one."""

    rows: list[Row]
    shapes: list[Any]
    scenes: list[Row]
    header: list[str] = field(default_factory=list)


def read_contents(path: Path) -> Contents:
    """Raises one of `MALFORMED` for a file that is not what its extension says."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than 1 GB, too large for detections. Split it.")
    match path.suffix.lower():
        case ".gpkg":
            return Contents(*read_geopackage(path))
        case ".kml":
            return Contents(*read_kml(path))
        case ".html":
            return _from_features(read_review(path))
        case ".geojson" | ".json":
            content = json.loads(path.read_bytes())
            return _from_coco(content) if "annotations" in content else _from_features(content)
    return _from_table(path)


def _from_features(content: dict[str, Any]) -> Contents:
    rows, shapes = [], []
    for feature in content["features"]:
        if feature["properties"].get("class") == "area":  # what a saved review covers
            continue
        geometry = None if content.get("coordinates") == "pixels" else feature["geometry"]
        rows.append(feature["properties"])
        shapes.append(geometry and shapely.geometry.shape(geometry))
    return Contents(rows, shapes, content.get("scenes", []))


def _from_coco(content: dict[str, Any]) -> Contents:
    scenes = {image["id"]: image | {"image": image["file_name"]} for image in content["images"]}
    classes = {category["id"]: category["name"] for category in content["categories"]}
    rows = []
    for annotation in map(dict, content["annotations"]):
        x, y, width, height = annotation.pop("bbox")
        own = {
            "image": scenes[annotation.pop("image_id")]["image"],
            "class": classes[annotation.pop("category_id")],
            "id": annotation.pop("ship_id", None),
            **dict(zip(CORNERS, (x, y, x + width, y + height), strict=True)),
        }
        rows.append({k: v for k, v in annotation.items() if k not in ("area", "iscrowd")} | own)
    rows += [row for scene in scenes.values() for row in scene.get("missed", [])]
    return Contents(rows, [None] * len(rows), list(scenes.values()))


def _from_table(path: Path) -> Contents:
    with path.open(newline="", encoding="utf-8-sig") as file:
        lines = list(file)
    header = tables.find_header(lines[:1000], _ALIASES, ("lon", "lat"), str(path))
    renamed = {i: column for column, i in header.columns.items()}
    names = [renamed.get(i, _as_typed(name)) for i, name in enumerate(header.names)]
    counts = Counter(name.lower() for name in names if name)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise UserError(f"{path} has two columns called {twice[0]}. Rename one.")
    rows, scenes = [], []
    for cells in csv.reader(lines[header.line + 1 :], delimiter=header.delimiter, strict=True):
        cells = [cell.strip() for cell in cells]
        if any(cells[len(names) :]):
            raise UserError(f"{path} has more cells than columns in the row {cells[:3]}. Mend it.")
        comment = "".join(cells[:1]).startswith("#") and len(cells) < len(names)
        if any(cells) and cells != header.names and not comment:
            row = {name: _as_typed(cell) for name, cell in zip(names, cells, strict=False) if name}
            if outline := row.pop("footprint", None):
                scenes.append({"image": row.get("image"), "footprint": outline})
            rows.append(row)
    return Contents(rows, [None] * len(rows), scenes, names)


def _as_typed(text: str) -> str:
    """Without the mark that kept it from being a formula."""
    return re.sub(rf"^'(?=\s*[{re.escape(''.join(FORMULA))}])", "", text)
