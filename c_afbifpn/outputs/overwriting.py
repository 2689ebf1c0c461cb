"""`detect` and `match` replace an earlier output of their own, and no other file."""

import csv
import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from ..errors import UserError
from .contents import MALFORMED, read_contents
from .geopackage import LAYERS
from .rows import COLUMNS, GENERATOR, MATCHED

_ALWAYS = set(COLUMNS[:12])  # Every release has written these.


def check_replaceable(path: Path, carried: Iterable[str] = ()) -> None:
    """`carried` are the user's own columns that the new output will have too."""
    if path.is_dir():
        raise UserError(f"The output {path} is a folder. Name a file.")
    try:
        ours = not path.exists() or not path.stat().st_size or _is_ours(path, set(carried))
    except (*MALFORMED, sqlite3.Error):
        ours = False
    if not ours:
        raise UserError(
            f"{path} exists, and is not as `detect` wrote it. Name another output, or remove it."
        )


def _is_ours(path: Path, carried: set[str]) -> bool:
    """A file that has gained a column, a layer, or a row with no score, holds somebody's work."""
    contents, suffix = read_contents(path), path.suffix.lower()
    # What the review page saves has no footprints, and is never replaced.
    whole = contents.scenes or "footprint" in contents.header or suffix not in (".csv", ".geojson")
    known = {*COLUMNS, *MATCHED, "footprint", *(carried if whole else ())}
    if not all(_is_our_row(row) and row.keys() <= known for row in contents.rows):
        return False
    if suffix == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            return next(csv.reader(file))[:12] == list(COLUMNS[:12]) and {*contents.header} <= known
    if suffix == ".gpkg":
        with closing(sqlite3.connect(path)) as database:
            layers = {name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
        return {"footprints"} <= layers <= set(LAYERS)
    if suffix in (".kml", ".html"):
        return GENERATOR.encode() in path.read_bytes()[:1000]
    content = json.loads(path.read_bytes())
    if suffix == ".json":
        info = content["info"]
        return info == {"description": GENERATOR} or (info == {} and bool(contents.rows))
    members = content.keys() - {"scenes"}
    return members == {"type", "features"} and all(r.keys() >= _ALWAYS for r in contents.rows)


def _is_our_row(row: dict[str, object]) -> bool:
    """A GeoPackage reads an empty number as NaN."""
    return str(row.get("score")) not in ("None", "", "nan") or bool(row.get("status"))
