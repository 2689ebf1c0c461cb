"""`detect` replaces an earlier output of its own, and no other file."""

import csv
import json
from pathlib import Path

from ..errors import UserError
from .writers import COLUMNS, GENERATOR

_ALWAYS = set(COLUMNS[:12])  # Every release has written these.


def check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"The output {path} is a folder. Name a file.")
    try:
        ours = not path.exists() or not path.stat().st_size or _is_ours(path)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error):
        ours = False
    if not ours:
        raise UserError(
            f"{path} exists, and is not as `detect` wrote it. Name another output, or remove it."
        )


def _is_ours(path: Path) -> bool:
    """A file that has gained a column, or a row with no score, holds somebody's work."""
    if path.suffix.lower() == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            table = csv.DictReader(file)
            return _ALWAYS <= set(table.fieldnames or ()) <= set(COLUMNS) and all(
                r["score"] for r in table
            )
    content = json.loads(path.read_bytes())
    if path.suffix.lower() == ".json":
        scored = ["score" in annotation for annotation in content["annotations"]]
        return all(scored) and (
            content["info"] == GENERATOR or (content["info"] == {} and any(scored))
        )
    rows = [feature["properties"] for feature in content["features"]]
    return content.keys() == {"type", "features"} and all(
        _ALWAYS <= row.keys() <= set(COLUMNS) and row["score"] is not None for row in rows
    )
