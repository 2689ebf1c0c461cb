"""Reads the AIS reports near some times and places, from files far larger than memory."""

import csv
import glob
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import chain, islice, pairwise, repeat, takewhile
from pathlib import Path, PurePosixPath
from typing import Any, Self

import duckdb
import numpy as np

from .. import tables
from ..errors import UserError
from ..prefetch import prefetch
from . import nmea

REACH_S = 1800  # before and after a pass
BLOCK_BYTES, PIECE_BLOCKS = 256 << 10, 512  # of a zip, unpacked at a time
KNOT = 1852 / 3600
_SAMPLE = 1000  # lines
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
_NUMBERS = ("mmsi", "lon", "lat", "sog", "cog", "length")
# NOAA's older files hold speeds and courses as signed numbers, so the upper halves are negative.
# Numbers that start with 00, 111, 97 and 99 are base stations, aircraft, beacons and buoys.
_KEEP = """
    INSERT INTO reports SELECT pass, mmsi::INTEGER, arg_min(
        {time: time, lon: lon, lat: lat, sog: sog, cog: cog}, abs(time - (first + last) / 2)
    ), max(name), max(length)
    FROM (
        SELECT * REPLACE (
            if(sog < 0, sog + 102.4, sog) AS sog, if(cog < 0, cog + 409.6, cog) AS cog,
            if(upper(trim(name, ' @')) NOT IN ('', 'UNKNOWN'), trim(name, ' @'), NULL) AS name,
            if(length > 0 AND length <= 500, length, NULL) AS length)
        FROM parsed)
    WHERE lat BETWEEN south AND north AND lon BETWEEN -180 AND 180 AND (lon != 0 OR lat != 0)
        AND (lon - west + 720) % 360 <= width
        AND (mmsi BETWEEN 1 AND 1999999 OR mmsi BETWEEN 8000000 AND 110999999
            OR mmsi BETWEEN 112000000 AND 969999999 OR mmsi BETWEEN 980000000 AND 989999999)
        AND NOT regexp_matches(coalesce(kind, ''), 'base|aton|sar|search|beacon|overboard', 'i')
    GROUP BY pass, mmsi, step
"""
_FETCH = """
    SELECT pass, mmsi, report.time, report.lon, report.lat,
        if(report.sog < 102.25, report.sog, 'nan') AS sog,
        if(report.cog < 359.95, report.cog, 'nan') AS cog,
        coalesce(max(name) OVER ship, '') AS name, coalesce(max(length) OVER ship, 'nan') AS length
    FROM reports WINDOW ship AS (PARTITION BY pass, mmsi) ORDER BY ALL
"""


@dataclass
class Window:
    """Seconds since 1970, and degrees. `width` runs east, perhaps across the antimeridian."""

    first: float
    last: float
    west: float
    width: float
    south: float
    north: float


@dataclass
class Reports:
    """N reports, by ship and then by time. What is not available is NaN, or an empty name.

    Attributes:
        places: (N, 2) longitude and latitude.
        speeds, courses: over the ground, in m/s and degrees.
    """

    mmsi: np.ndarray
    times: np.ndarray
    places: np.ndarray
    speeds: np.ndarray
    courses: np.ndarray
    names: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.mmsi)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))


def read_ais(files: Sequence[Path], windows: Sequence[Window]) -> list[Reports]:
    """For each window, ships' reports: one in 10 s around its times, and fewer further away.

    With no windows, it only looks at the start of each file.
    """
    with tempfile.TemporaryDirectory() as scratch, tables.connect(scratch) as database:
        _prepare(database, windows)
        for path in files:
            try:
                for name, piece, head in _pieces(path, Path(scratch)):
                    _load(database, name, piece, head, Path(scratch))
                    if not windows:
                        break
            # zipfile raises a RuntimeError for a password, or for a method that it lacks.
            except (duckdb.Error, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
                reason = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
                raise UserError(
                    reason
                    if reason.startswith(str(path))
                    else f"{path} could not be read as AIS ({reason[:200]}). Download it again."
                ) from None
        rows = database.sql(_FETCH).fetchnumpy()
    every = Reports(
        rows["mmsi"].astype(int),
        rows["time"],
        np.column_stack([rows["lon"], rows["lat"]]),
        rows["sog"] * KNOT,
        rows["cog"],
        rows["name"],
        rows["length"],
    )
    starts = np.searchsorted(rows["pass"], np.arange(len(windows) + 1))
    return [every[start:end] for start, end in pairwise(starts)]


def _prepare(database: Any, windows: Sequence[Window]) -> None:
    """A window is listed under each half hour that it meets, so that the join is by a hash.

    `timely` gives a table's rows in the windows' times, each with a `step` to keep one report of.
    """
    # The planner takes a text file for a few rows. It would hold all of it in memory, and parse
    # every field before it drops the other hours.
    database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side,filter_pushdown'")
    database.execute(
        f"""CREATE TABLE windows AS SELECT pass - 1 AS pass, w[1] AS first, w[2] AS last,
            w[3] AS west, w[4] AS width, w[5] AS south, w[6] AS north,
            unnest(range(floor(w[1] / {REACH_S})::BIGINT - 1, floor(w[2] / {REACH_S})::BIGINT + 2))
            AS slot
        FROM unnest(?::DOUBLE[][]) WITH ORDINALITY AS given(w, pass)""",
        [[list(map(float, astuple(window))) for window in windows]],
    )
    database.execute(
        f"""CREATE MACRO timely(rows_) AS TABLE
        SELECT *, if(time BETWEEN first - 120 AND last + 120, floor(time / 10) * 10,
            floor(time / 120) * 120) AS step
        FROM query_table(rows_) JOIN windows ON floor(time / {REACH_S}) = slot
        WHERE time BETWEEN first - {REACH_S} AND last + {REACH_S}"""
    )
    database.execute(
        """CREATE TABLE reports (
            pass INTEGER, mmsi INTEGER,
            report STRUCT(time DOUBLE, lon DOUBLE, lat DOUBLE, sog DOUBLE, cog DOUBLE),
            name VARCHAR, length DOUBLE)"""
    )


def _pieces(path: Path, scratch: Path) -> Iterator[tuple[str, Path, Path]]:
    """A name for messages, a file to read, and the file that starts with its header."""
    if path.suffix.lower() != ".zip":
        yield str(path), path, path
        return
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if _is_data(PurePosixPath(name))]
        if not members:
            raise UserError(f"{path} holds no .csv, .parquet or .nmea file. Give a file of AIS.")
        for member in members:
            head, unpacked = None, _unpack(archive, member, scratch)
            # The next piece is unpacked while this one is read.
            for piece in takewhile(bool, prefetch(_next_piece, repeat(unpacked))):
                head = head or piece
                yield f"{path} ({member})", piece, head
                if piece != head:
                    piece.unlink()


def _next_piece(unpacked: Iterator[Path]) -> Any:
    return next(unpacked, None)


def _is_data(member: PurePosixPath) -> bool:
    suffixes = (".csv", ".tsv", ".parquet", ".nmea", ".nm4", ".ais", ".log", ".txt")
    aside = member.name.lower().startswith((".", "readme", "licen")) or "__MACOSX" in member.parts
    return member.suffix.lower() in suffixes and not aside


def _unpack(archive: zipfile.ZipFile, member: str, scratch: Path) -> Iterator[Path]:
    """Text in pieces of whole lines, so that a day takes little room."""
    suffix = PurePosixPath(member).suffix.lower()
    if suffix == ".parquet":
        yield Path(archive.extract(member, scratch))
        return
    with archive.open(member) as file:
        blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
        for number, first in enumerate(blocks):
            with (piece := scratch / f"{number}.txt").open("wb") as part:
                part.writelines(chain([first], islice(blocks, PIECE_BLOCKS - 1)))
                part.write(file.readline(1 << 16))
            yield piece


def _load(database: Any, name: str, path: Path, head: Path, scratch: Path) -> None:
    if path.suffix.lower() in (".parquet", ".geoparquet", ".pq"):
        table, columns, time = _parquet(database, name, path)
    else:
        lines = database.sql(f"FROM {_lines(head)} LIMIT {_SAMPLE}").fetchall()
        table, sample = _lines(path), [line or "" for (line,) in lines]
        if nmea.is_nmea(sample):
            nmea.decode(database, name, table, sample, REACH_S, decoded := scratch / "decoded.csv")
            return _load(database, name, decoded, decoded, scratch)
        columns, time = _csv(name, sample)
    fields = [f"try_cast({columns.get(c, 'NULL')} AS DOUBLE) AS {c}" for c in _NUMBERS]
    fields += [f"{columns.get(c, 'NULL')}::VARCHAR AS {c}" for c in ("name", "kind")]
    database.execute(
        f"""CREATE OR REPLACE VIEW source AS SELECT *, {_checked(time, columns, name)} AS time
            FROM (SELECT *, {columns["time"]} AS stated FROM {table});
        CREATE OR REPLACE VIEW parsed AS SELECT {", ".join(fields)}, time, step,
            pass, first, last, west, width, south, north FROM timely('source');
        {_KEEP}"""
    )


def _checked(time: str, columns: dict[str, str], name: str) -> str:
    """A report with a place, whose time cannot be read, stops the query."""
    before, after = map(tables.literal, str(tables.bad_time(name, "\0")).split("\0"))
    early, late = tables.YEARS
    return f"""coalesce(
        nullif(nullif(least(greatest({time}, {early}), {late}), {early}), {late}),
        if(try_cast({columns["lat"]} AS DOUBLE) IS NOT NULL AND trim(stated::VARCHAR) != '',
            error({before} || left(stated::VARCHAR, 40) || {after}), NULL))"""


def _file(path: Path) -> str:
    return tables.literal(glob.escape(str(path.absolute())))


def _lines(path: Path) -> str:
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


def _csv(name: str, lines: list[str]) -> tuple[dict[str, str], str]:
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
    columns |= {c: f"replace({columns[c]}, ',', '.')" for c in _NUMBERS if c in columns}
    danish = "kind" in columns or header.names[0] == "# Timestamp"
    return columns, tables.seconds("stated", [row[at["time"]] for row in placed], name, danish)


def _is_place(lon: str, lat: str, mmsi: str) -> bool:
    try:
        x, y, _ = (float(text.replace(",", ".")) for text in (lon, lat, mmsi))
    except ValueError:
        return not (lon.strip() or lat.strip())
    return abs(x) <= 181 and abs(y) <= 91 and "e" not in mmsi.lower()


def _parquet(database: Any, name: str, path: Path) -> tuple[str, dict[str, str], str]:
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
    texts = database.sql(f"SELECT {columns['time']} FROM {table} LIMIT {_SAMPLE}").fetchall()
    samples = [text or "" for (text,) in texts]
    return table, columns, tables.seconds("stated", samples, name, "kind" in columns)
