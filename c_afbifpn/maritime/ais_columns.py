"""SQL for the columns of a table of AIS, whoever published it."""

import csv
import glob
from pathlib import Path
from typing import Any

from .. import tables
from ..errors import UserError

SAMPLE = 1000  # lines
_ALIASES = {
    "mmsi": ("mmsi",),
    **tables.PLACE_AND_TIME,
    "sog": ("sog", "speed", "speedoverground", "sogkn"),
    "cog": ("cog", "course", "courseoverground"),
    "name": ("vesselname", "name", "shipname"),
    "length": ("length", "lengthm", "shiplength"),
    "kind": ("typeofmobile",),
    "geometry": ("geometry",),
}
_NEEDED = ("mmsi", "time", "lon", "lat")
NUMBERS = ("mmsi", "lon", "lat", "sog", "cog", "length")


def checked_time(time: str, columns: dict[str, str], name: str) -> str:
    """A report with a place, whose time cannot be read, stops the query."""
    before, after = map(tables.literal, str(tables.bad_time(name, "\0")).split("\0"))
    early, late = tables.YEARS
    return f"""coalesce(
        nullif(nullif(least(greatest({time}, {early}), {late}), {early}), {late}),
        if(try_cast({columns["lat"]} AS DOUBLE) IS NOT NULL AND trim(stated::VARCHAR) != '',
            error({before} || left(stated::VARCHAR, 40) || {after}), NULL))"""


def _file(path: Path) -> str:
    return tables.literal(glob.escape(str(path.absolute())))


def text_lines(path: Path) -> str:
    """SQL for a text file's lines. Titles, headers and cut lines go later, for want of a place."""
    return f"""read_csv({_file(path)}, columns = {{line: 'VARCHAR'}}, delim = '\x1f', quote = '',
        escape = '', header = false, auto_detect = false, strict_mode = false,
        ignore_errors = true, hive_partitioning = false)"""


def _cell(position: int, delimiter: str) -> str:
    """SQL for a cell of `line`. In a CSV reader, a name's stray quote would hide many lines."""
    cell = f"""(?:"(?:[^"]|"")*"|[^{delimiter}]*)"""
    pattern = f"^(?:{cell}[{delimiter}]){{{position}}}({cell})(?:[{delimiter}]|$)"
    unquoted = f"""regexp_replace(regexp_extract(line, '{pattern}', 1), '^"(.*)"$', '\\1')"""
    return f"""if(contains(line, '"'), replace({unquoted}, '""', '"'),
        split_part(line, '{delimiter}', {position + 1}))"""


def csv_columns(name: str, lines: list[str]) -> tuple[dict[str, str], str]:
    """SQL for each known column, and for the seconds in `stated`."""
    header = tables.find_header(lines, _ALIASES, _NEEDED, name)
    at, body = header.columns, lines[header.line + 1 :]
    rows = [next(csv.reader([line[:10_000]], delimiter=header.delimiter), []) for line in body]
    rows = [row for row in rows if len(row) > max(at[column] for column in _NEEDED) and any(row)]
    placed = [row for row in rows if _is_place(row[at["lon"]], row[at["lat"]], row[at["mmsi"]])]
    if len(placed) < len(rows) / 2:
        odd = next(row for row in rows if row not in placed)
        raise UserError(
            f"{name} has the MMSI '{odd[at['mmsi']]}' at '{odd[at['lon']]}', '{odd[at['lat']]}'. "
            "Give whole MMSIs, and longitudes and latitudes in decimal degrees."
        )
    columns = {column: _cell(i, header.delimiter) for column, i in at.items()}
    columns |= {c: f"replace({columns[c]}, ',', '.')" for c in NUMBERS if c in columns}
    danish = "kind" in columns or header.names[0] == "# Timestamp"
    return columns, tables.seconds("stated", [row[at["time"]] for row in placed], name, danish)


def _is_place(lon: str, lat: str, mmsi: str) -> bool:
    try:
        x, y, _ = (float(text.replace(",", ".")) for text in (lon, lat, mmsi))
    except ValueError:
        return not (lon.strip() or lat.strip())
    return abs(x) <= 181 and abs(y) <= 91 and "e" not in mmsi.lower()


def parquet_columns(database: Any, name: str, path: Path) -> tuple[str, dict[str, str], str]:
    """SQL for the table, for each known column, and for the seconds in `stated`."""
    table = f"read_parquet({_file(path)}, hive_partitioning = false)"
    file = database.sql(f"FROM {table}")
    table += f" AS file({', '.join(f'c{i}' for i in range(len(file.columns)))})"
    at = tables.known_columns(file.columns, _ALIASES)
    columns = {column: f"c{i}" for column, i in at.items()}
    if "geometry" in columns:  # NOAA's GeoParquet has no other position.
        point = f"string_split(trim({columns['geometry']}::GEOMETRY::VARCHAR, 'POINT ()'), ' ')"
        columns = {"lon": f"{point}[1]", "lat": f"{point}[2]"} | columns
    tables.find_header([",".join(columns)], _ALIASES, _NEEDED, name)
    if str(file.types[at["time"]]).startswith("TIMESTAMP"):
        return table, columns, "epoch(stated)"
    columns["time"] += "::VARCHAR"
    texts = database.sql(f"SELECT {columns['time']} FROM {table} LIMIT {SAMPLE}").fetchall()
    samples = [text or "" for (text,) in texts]
    return table, columns, tables.seconds("stated", samples, name, "kind" in columns)
