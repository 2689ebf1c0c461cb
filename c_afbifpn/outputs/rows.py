"""Detections as rows of named fields, which every format is written from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..scenes.footprints import DEGREE_DIGITS

if TYPE_CHECKING:
    from ..inference import Detections

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ON_THE_GROUND = ("lon", "lat", "width_m", "height_m", "time", "length_m", "heading_deg", "shore_km")
COLUMNS = ("image", "class", "score", *CORNERS, *ON_THE_GROUND, "id", "look_deg", "incidence_deg")
MATCHED = ("status", "mmsi", "ais_name", "ais_length_m", "ais_distance_m", "ais_age_s")
SCENE = ("image", "width", "height", "time", "footprint")
# The field of `Detections` that each run of columns is, and its decimals.
NUMBERS = {
    "scores": (("score",), 5),
    "boxes": (CORNERS, 2),
    "centres": (("lon", "lat"), DEGREE_DIGITS),
    "metres": (("width_m", "height_m"), 1),
    "shore_km": (("shore_km",), 2),
    **{
        name: ((name,), 1)
        for name in ("length_m", "heading_deg", "look_deg", "incidence_deg", *MATCHED[3:])
    },
}
TEXTS = {"times": "time", "ids": "id", "status": "status", "ais_name": "ais_name"}
GENERATOR = "Detections by c-afbifpn"

type Row = dict[str, Any]


@dataclass
class Sheet:
    """One scene's rows: for its detections, and for the AIS ships that were missed."""

    found: Detections
    ships: list[Row]
    missed: list[Row]

    @property
    def scene(self) -> Row:
        own = {key: getattr(self.found, key) for key in SCENE}
        return own | {"image": printable(self.found.image)}


def own_columns(results: Iterable[Detections]) -> list[str]:
    """The user's, which pass through."""
    extras = (found.extras for found in results if found.extras is not None)
    return list(dict.fromkeys(key for rows in extras for row in rows for key in row))


def tabulate(results: Sequence[Detections]) -> tuple[list[str], list[Sheet]]:
    """The columns, which every row has, and the sheets."""
    matched = any(found.status is not None for found in results)
    columns = [*COLUMNS, *MATCHED * matched, *own_columns(results)]
    sheets = [
        Sheet(found, _rows(found, columns), _rows(found.missed, columns)) for found in results
    ]
    seen = Counter[str]()
    for row in (row for sheet in sheets for row in (*sheet.ships, *sheet.missed)):
        seen[name := row["id"] or ""] += 1
        # Scenes in two folders may share a name. The user's own ids stay as they are.
        if seen[name] > 1 and re.fullmatch(r"s[0-9a-f]{10}", name):
            row["id"] = f"{name}-{seen[name]}"
    return columns, sheets


def _rows(found: Detections | None, columns: list[str]) -> list[Row]:
    if found is None:
        return []
    table: dict[str, list[Any]] = {
        "image": [printable(found.image)] * len(found),
        "class": [found.class_names[i] for i in found.classes],
        "time": [found.time] * len(found),
    }
    for field, (names, digits) in NUMBERS.items():
        if (values := getattr(found, field)) is not None:
            values = values.reshape(-1, len(names)).round(digits).T
            values = np.where(values == 180, 0, values) if field == "heading_deg" else values
            table.update(zip(names, np.where(np.isnan(values), None, values).tolist(), strict=True))  # type: ignore[call-overload]
    for field, name in (TEXTS | {"mmsi": "mmsi"}).items():
        if (values := getattr(found, field)) is not None:
            table[name] = [value or None for value in values.tolist()]
    extras: Any = [{}] * len(found) if found.extras is None else found.extras
    blank = dict.fromkeys(columns)
    return [
        blank | own | dict(zip(table, values, strict=True))
        for own, values in zip(extras, zip(*table.values(), strict=True), strict=True)
    ]


def printable(name: str) -> str:
    """File names need not be Unicode."""
    return name.encode(errors="backslashreplace").decode()
