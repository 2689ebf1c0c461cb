"""Reads the AIS reports near some times and places, from files far larger than memory."""

import csv
import glob
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any, Self

import duckdb
import numpy as np

from .. import tables
from ..errors import UserError
from ..prefetch import prefetch
from . import nmea

REACH_S = 1800  # before and after a pass
PIECE_BYTES = 32 << 20  # of a zip, unpacked at a time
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
        FROM (
            SELECT try_cast(COLUMNS('^(mmsi|lon|lat|sog|cog|length)$') AS DOUBLE),
                * EXCLUDE (mmsi, lon, lat, sog, cog, length)
            FROM timely('source')))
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
            except (duckdb.Error, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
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
            head = None
            # The next piece is unpacked while this one is read.
            unpacked = _unpack(archive, member, scratch)
            for piece in prefetch(lambda _, rest=unpacked: next(rest, None), iter(int, 1)):
                if piece is None:
                    break
                head = head or piece
                yield f"{path} ({member})", piece, head
                if piece != head:
                    piece.unlink()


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
        for number, block in enumerate(iter(lambda: file.read(PIECE_BYTES), b"")):
            with (piece := scratch / f"{number}.txt").open("wb") as part:
                part.writelines([block, file.readline(1 << 16)])
            yield piece


def _load(database: Any, name: str, path: Path, head: Path, scratch: Path) -> None:
    if path.suffix.lower() in (".parquet", ".geoparquet", ".pq"):
        source = _from_parquet(database, name, path)
    else:
        query = f"FROM {_read(head, ['line'], '\x1f', '')} LIMIT {_SAMPLE}"
        lines = [line or "" for (line,) in database.sql(query).fetchall()]
        if nmea.is_nmea(lines):
            decoded = scratch / "decoded.csv"
            nmea.decode(database, name, _read(path, ["line"], "\x1f", ""), lines, REACH_S, decoded)
            source = _select({column: column for column in nmea.COLUMNS}, "time::DOUBLE", name)
            source += f" FROM {_read(decoded, nmea.COLUMNS)}"
        else:
            source = _from_csv(name, path, lines)
    database.execute(f"CREATE OR REPLACE VIEW source AS {source}; {_KEEP}")


def _file(path: Path) -> str:
    return tables.literal(glob.escape(str(path.absolute())))


def _read(path: Path, names: Sequence[str], delimiter: str = ",", quote: str = '"') -> str:
    """SQL for all lines as text. Titles, headers and cut lines fail later, for want of a place."""
    return f"""read_csv({_file(path)}, columns = {dict.fromkeys(names, "VARCHAR")},
        delim = '{delimiter}', quote = '{quote}', escape = '{quote}', header = false,
        auto_detect = false, strict_mode = false, ignore_errors = true, null_padding = true,
        hive_partitioning = false)"""


def _from_csv(name: str, path: Path, lines: list[str]) -> str:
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
    columns = {column: f"c{i}" for column, i in at.items()}
    if any("," in row[at["lon"]] + row[at["lat"]] for row in placed):
        columns |= {c: f"replace({columns[c]}, ',', '.')" for c in _NUMBERS if c in columns}
    danish = "kind" in columns or header.names[0] == "# Timestamp"
    time = tables.seconds(columns["time"], [row[at["time"]] for row in placed], name, danish)
    table = _read(path, [f"c{i}" for i in range(len(header.names))], header.delimiter)
    return f"{_select(columns, time, name)} FROM {table}"


def _is_place(lon: str, lat: str, mmsi: str) -> bool:
    try:
        x, y, _ = (float(text.replace(",", ".")) for text in (lon, lat, mmsi))
    except ValueError:
        return not (lon.strip() or lat.strip())
    return abs(x) <= 181 and abs(y) <= 91 and "e" not in mmsi.lower()


def _from_parquet(database: Any, name: str, path: Path) -> str:
    table = f"read_parquet({_file(path)}, hive_partitioning = false)"
    file = database.sql(f"FROM {table}")
    at = tables.known_columns(file.columns, _ALIASES)
    columns = {column: f"#{i + 1}" for column, i in at.items()}
    if "geometry" in columns:  # NOAA's GeoParquet has no other position.
        point = f"string_split(trim({columns['geometry']}::VARCHAR, 'POINT ()'), ' ')"
        columns = {"lon": f"{point}[1]", "lat": f"{point}[2]"} | columns
    tables.find_header([",".join(columns)], _ALIASES, _NEEDED, name)
    time = f"epoch({columns['time']})"
    if not str(file.types[at["time"]]).startswith("TIMESTAMP"):
        text = f"{columns['time']}::VARCHAR"
        samples = database.sql(f"SELECT {text} FROM {table} LIMIT {_SAMPLE}").fetchall()
        time = tables.seconds(text, [s or "" for (s,) in samples], name, "kind" in columns)
    return f"{_select(columns, time, name)} FROM {table}"


def _select(columns: dict[str, str], time: str, name: str) -> str:
    """SQL for the columns of `source`. A report whose time cannot be read stops the query."""
    numbers = [f"{columns.get(c, 'NULL')} AS {c}" for c in _NUMBERS]
    texts = [f"{columns.get(c, 'NULL')}::VARCHAR AS {c}" for c in ("name", "kind")]
    before, after = map(tables.literal, str(tables.bad_time(name, "\0")).split("\0"))
    stated, (early, late) = f"{columns['time']}::VARCHAR", tables.YEARS
    checked = f"""coalesce(
        nullif(nullif(least(greatest({time}, {early}), {late}), {early}), {late}),
        if(try_cast({columns["lat"]} AS DOUBLE) IS NOT NULL AND trim({stated}) != '',
            error({before} || left({stated}, 40) || {after}), NULL))"""
    return f"SELECT {', '.join([*numbers, *texts])}, {checked} AS time"
