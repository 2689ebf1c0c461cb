"""Detections as GeoJSON, CSV or COCO JSON, chosen by the file's extension."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..atomic import write_file
from ..errors import UserError

if TYPE_CHECKING:
    from ..inference import Detections

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ON_THE_GROUND = ("lon", "lat", "width_m", "height_m", "time", "length_m", "heading_deg", "shore_km")
COLUMNS = ("image", "class", "score", *CORNERS, *ON_THE_GROUND)
GENERATOR = {"description": "Detections by c-afbifpn"}
DEGREE_DIGITS = 7  # about a centimetre


def _rows(found: Detections) -> Iterator[dict[str, Any]]:
    def rounded(values: np.ndarray | None, digits: int, columns: int = 1) -> list[list[Any]]:
        if values is None:
            return [[None] * len(found)] * columns
        return values.reshape(-1, columns).round(digits).T.tolist()

    headings = None if found.heading_deg is None else found.heading_deg.round(1) % 180
    columns = [
        [found.image] * len(found),
        [found.class_names[i] for i in found.classes],
        *rounded(found.scores, 5),
        *rounded(found.boxes, 2, 4),
        *rounded(found.centres, DEGREE_DIGITS, 2),
        *rounded(found.metres, 1, 2),
        [found.time] * len(found) if found.times is None else found.times.tolist(),
        *rounded(found.length_m, 1),
        *rounded(headings, 1),
        *rounded(found.shore_km, 2),
    ]
    return (dict(zip(COLUMNS, row, strict=True)) for row in zip(*columns, strict=True))


def _csv(results: Sequence[Detections]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS)
    writer.writeheader()
    for row in (row for found in results for row in _rows(found)):
        for key in ("image", "class"):  # A spreadsheet would run these as formulas.
            if row[key].lstrip().startswith(("=", "+", "-", "@")):
                row[key] = f"'{row[key]}"
        writer.writerow(row)
    return text.getvalue()


def no_georeferencing(image: str) -> UserError:
    return UserError(
        f"{image} has no georeferencing (a CRS with a transform or control points), which GeoJSON "
        "needs. Write .csv or .json to get pixel coordinates."
    )


def _geojson(results: Sequence[Detections]) -> str:
    features = []
    for found in results:
        if found.corners is None:
            raise no_georeferencing(found.image)
        features += [
            {"type": "Feature", "geometry": _geometry(corners), "properties": row}
            for row, corners in zip(_rows(found), found.corners, strict=True)
        ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def _geometry(corners: np.ndarray) -> dict[str, Any]:
    """Anticlockwise, and cut in two where it crosses the antimeridian, as RFC 7946 asks."""
    import shapely  # Only here, because it slows the start of every command.

    lon, lat = corners.round(DEGREE_DIGITS).T
    if np.ptp(lon) <= 180:
        parts = [np.column_stack([lon, lat])]
    else:
        whole = shapely.Polygon(np.column_stack([lon % 360, lat]))
        halves = {
            shift: whole & shapely.box(shift / 2, -90, shift / 2 + 180, 90) for shift in (0, 360)
        }
        parts = [shapely.get_coordinates(h) - [shift, 0] for shift, h in halves.items() if h.area]
    rings = [shapely.LinearRing(part.round(DEGREE_DIGITS)) for part in parts]
    polygons = [[list((ring if ring.is_ccw else ring.reverse()).coords)] for ring in rings]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _coco(results: Sequence[Detections]) -> str:
    names = dict.fromkeys(name for found in results for name in found.class_names)
    ids = {name: i for i, name in enumerate(names, 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, found in enumerate(results, 1):
        images.append(
            {"id": number, "file_name": found.image, "width": found.width, "height": found.height}
        )
        for row in _rows(found):
            x0, y0, x1, y1 = (row[key] for key in CORNERS)
            annotation = {
                "id": len(annotations) + 1,
                "image_id": number,
                "category_id": ids[row["class"]],
                "bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)],
                "area": round((x1 - x0) * (y1 - y0), 2),
                "iscrowd": 0,
                "score": row["score"],
            }
            annotations.append(
                annotation | {k: row[k] for k in ON_THE_GROUND if row[k] is not None}
            )
    categories = [{"id": i, "name": name} for name, i in ids.items()]
    content = {
        "info": GENERATOR,
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }
    return json.dumps(content)


def choose_writer(path: str | Path) -> Callable[[Sequence[Detections]], str]:
    writers = {".geojson": _geojson, ".csv": _csv, ".json": _coco}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise UserError(f"The output {path} must end in .geojson, .csv or .json (COCO).")
    return writers[suffix]


def write_detections(results: Detections | Sequence[Detections], path: str | Path) -> None:
    text = choose_writer(path)(results if isinstance(results, Sequence) else [results])
    write_file(path, text.encode(errors="backslashreplace"))  # File names need not be Unicode.
