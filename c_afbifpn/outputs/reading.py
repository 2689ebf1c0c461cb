"""Reads detections back: our own outputs, or any table with `lon`, `lat` and `time`."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from .. import tables
from ..errors import UserError
from ..inference.detections import Detections
from ..inference.measuring import identify
from .contents import MALFORMED, read_contents
from .rows import COLUMNS, MATCHED, NUMBERS, TEXTS, Row

STATUSES = ("matched", "unmatched", "fixed", "unknown", "missed")
_KNOWN = {*COLUMNS, *MATCHED}


def read_detections(path: str | Path) -> list[Detections]:
    """One for each scene in the file. The user's own columns are in `extras`."""
    if not (path := Path(path)).is_file():
        raise UserError(f"There is no file of detections {path}.")
    try:
        contents = read_contents(path)
        _set_times(contents.rows, path)
        scenes = {scene.get("image") or "": scene for scene in contents.scenes}
        groups = defaultdict[str, list[Row]](list, {name: [] for name in scenes})
        for row, shape in zip(contents.rows, contents.shapes, strict=True):
            groups[str(row.get("image") or "")].append(row | {"": shape})
        return [_scene(scenes.get(name, {}), name, rows, path) for name, rows in groups.items()]
    except UserError:
        raise
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Give detections as CSV in UTF-8.") from None
    except MALFORMED as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise UserError(
            f"{path} does not hold detections ({reason}). Give an output of `detect`, or a CSV "
            "with lon, lat and time."
        ) from None


def _set_times(rows: list[Row], path: Path) -> None:
    """In ISO 8601 and UTC, whatever their spelling."""
    spelt = list(dict.fromkeys(str(row["time"]) for row in rows if row.get("time")))
    if not spelt:
        return
    with tables.connect() as database:
        query = f"SELECT text, {tables.seconds('text', spelt, str(path))} FROM unnest(?) t(text)"
        read = database.execute(query, [spelt]).fetchall()
    times = {}
    for text, seconds in read:
        if seconds is None or not tables.YEARS[0] < seconds < tables.YEARS[1]:
            raise tables.bad_time(str(path), text)
        unit: Any = "ms" if seconds % 1 else "s"
        moment = np.datetime64(round(seconds * 1000), "ms")
        times[text] = str(np.datetime_as_string(moment, unit, "UTC"))
    for row in rows:
        row["time"] = times.get(str(row.get("time")))


def _scene(scene: Row, image: str, rows: list[Row], path: Path) -> Detections:
    matched = any("class" in row and row.get("status") in STATUSES for row in rows)
    # Another program's `mmsi` or `Class` is no result of ours, and is kept under another name.
    ours = {*COLUMNS, *MATCHED * matched}
    rows = [
        {f"input_{k}" if k.lower() in _KNOWN and k not in ours else k: v for k, v in row.items()}
        for row in rows
    ]
    lost = [row for row in rows if row.get("status") == "missed"]
    found = _detections(
        image, [row for row in rows if row.get("status") != "missed"], matched, path
    )
    if footprint := scene.get("footprint") or None:
        shapely.from_wkt(footprint)
    return replace(
        found,
        width=int(scene.get("width") or 0),
        height=int(scene.get("height") or 0),
        time=scene.get("time")
        or min(filter(None, (row.get("time") for row in lost)), default=None),
        footprint=footprint,
        missed=_detections(image, lost, matched, path) if lost else None,
    )


def _detections(image: str, rows: list[Row], matched: bool, path: Path) -> Detections:
    fields: dict[str, Any] = {}
    for field, (names, _) in NUMBERS.items():
        values = np.array([[_number(row, name, path) for name in names] for row in rows])
        if not np.isnan(values).all() or (matched and field in MATCHED):
            fields[field] = values.reshape(-1, len(names)) if names[1:] else values.ravel()
    for field, name in TEXTS.items():
        if matched or name not in MATCHED:
            fields[field] = np.array([_text(row.get(name)) for row in rows], str)
    if matched:
        fields["mmsi"] = np.nan_to_num([_number(row, "mmsi", path) for row in rows]).astype(int)
    classes = [_text(row.get("class")) or "ship" for row in rows]
    numbers = {name: i for i, name in enumerate(dict.fromkeys(classes or ["ship"]))}
    found = Detections.blank(
        len(rows),
        image=image,
        class_names=list(numbers),
        classes=np.array([numbers[name] for name in classes], int),
        corners=np.array([_corners(row[""]) for row in rows]).reshape(-1, 4, 2),
        extras=np.array(
            [{k: _plain(row[k]) for k in row if k and k not in _KNOWN} for row in rows]
        ),
        **fields,
    )
    found.centres = centres = found.numbers("centres")
    if (wild := (np.abs(centres) > [360, 90]).any(1)).any():
        raise UserError(
            f"{path} has the lon and lat {centres[wild][0].tolist()}. Give them in degrees."
        )
    centres[:, 0] -= 360 * (centres[:, 0] > 180)
    marks = zip(centres.round(6).tolist(), fields["times"].tolist(), strict=True)
    found.ids = np.where(fields["ids"] == "", identify(found, marks), fields["ids"])
    return found


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _text(value: Any) -> str:
    return "" if _plain(value) is None else str(value)


def _number(row: Row, name: str, path: Path) -> float:
    text = _text(row.get(name)).replace("\N{MINUS SIGN}", "-")
    if text.lower() in ("", "na", "n/a", "#n/a", "null", "none", "nan", "-"):
        return math.nan
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d\d?)?", text):
        raise UserError(f"{path} has '{text[:40]}' as a {name}. Give a plain number, or nothing.")
    return float(text.replace(",", "."))


def _corners(shape: Any) -> np.ndarray:
    """Of a box. A hull or a point is made again from the row."""
    points = shapely.get_coordinates(shape)
    return points[:4] if len(points) == 5 else np.full((4, 2), np.nan)
