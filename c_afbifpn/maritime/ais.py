"""Reads the AIS reports near some times and places, from files far larger than memory."""

import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import duckdb
import numpy as np

from .. import tables
from ..errors import UserError
from . import nmea
from .ais_columns import NUMBERS, SAMPLE, checked_time, csv_columns, parquet_columns, text_lines
from .unpacking import pieces

REACH_S = 1800  # before and after a pass
KNOT = 1852 / 3600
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
                for name, piece, head in pieces(path, Path(scratch)):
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


def _load(database: Any, name: str, path: Path, head: Path, scratch: Path) -> None:
    if path.suffix.lower() in (".parquet", ".geoparquet", ".pq"):
        table, columns, time = parquet_columns(database, name, path)
    else:
        lines = database.sql(f"FROM {text_lines(head)} LIMIT {SAMPLE}").fetchall()
        table, sample = text_lines(path), [line or "" for (line,) in lines]
        if nmea.is_nmea(sample):
            nmea.decode(database, name, table, sample, REACH_S, decoded := scratch / "decoded.csv")
            return _load(database, name, decoded, decoded, scratch)
        columns, time = csv_columns(name, sample)
    fields = [f"try_cast({columns.get(c, 'NULL')} AS DOUBLE) AS {c}" for c in NUMBERS]
    fields += [f"{columns.get(c, 'NULL')}::VARCHAR AS {c}" for c in ("name", "kind")]
    database.execute(
        f"""CREATE OR REPLACE VIEW source AS SELECT *, {checked_time(time, columns, name)} AS time
            FROM (SELECT *, {columns["time"]} AS stated FROM {table});
        CREATE OR REPLACE VIEW parsed AS SELECT {", ".join(fields)}, time, step,
            pass, first, last, west, width, south, north FROM timely('source');
        {_KEEP}"""
    )
