"""Tables as people save them: where the header is, what columns are called, how times are spelt."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import UserError
from .runtime import cores

PLACE_AND_TIME = {
    "lon": ("lon", "longitude", "long", "lng", "detectlon"),
    "lat": ("lat", "latitude", "detectlat"),
    "time": ("time", "basedatetime", "timestamp", "datetime", "timeutc", "datetimeutc"),
}
YEARS = (631_152_000, 4_102_444_800)  # 1990 and 2100, in seconds since 1970
_UNITS = "utc|m|deg|degrees|wgs ?84|kn|kts?|knots"
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p")
_OTHERS = ["%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d%H%M%S", "%Y-%m-%d %I:%M:%S %p", "%d %b %Y %X"]

type Aliases = Mapping[str, Sequence[str]]


@dataclass
class Header:
    """`columns` gives the position in `names` of each known column."""

    line: int
    delimiter: str
    names: list[str]
    columns: dict[str, int]


def connect(scratch: str = "") -> Any:
    """What outgrows its memory goes into the folder `scratch`."""
    import duckdb  # Only here, because it slows the start of every command.

    database = duckdb.connect(
        config={
            "threads": min(cores(), 8),
            "memory_limit": "600MB",
            "temp_directory": scratch,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def literal(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def known_columns(names: Iterable[str], aliases: Aliases) -> dict[str, int]:
    """Case, spaces, punctuation and one of our units in brackets do not count."""
    keys = [re.sub(rf"[(\[]({_UNITS})[)\]]|[\W_]", "", name.lower()) for name in names]
    return {
        column: keys.index(spelt[0])
        for column, own in aliases.items()
        if (spelt := [alias for alias in own if alias in keys])
    }


def find_header(lines: Iterable[str], aliases: Aliases, needed: Sequence[str], name: str) -> Header:
    """The first line that names the `needed` columns."""
    lacking = list(needed)
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = next(csv.reader([line[:10_000]], delimiter=delimiter), [])
            columns = known_columns(names, aliases)
            if not (absent := [column for column in needed if column not in columns]):
                return Header(number, delimiter, [n.strip() for n in names], columns)
            lacking = min(lacking, absent, key=len)
    raise UserError(
        f"{name} has no column for {', '.join(lacking)}. Give a table in UTF-8 whose header names "
        f"{', '.join(needed)}."
    )


def seconds(column: str, samples: Iterable[str], name: str, day_first: bool = False) -> str:
    """SQL for the seconds since 1970 in a column of text, which is spelt as `samples` are.

    A time with no zone is in UTC. A date alone, or what cannot be read, gives NULL.
    """
    texts = [text.strip() for text in samples if text.strip()]
    first, column = texts[0] if texts else "", f"trim({column})"
    if re.fullmatch(r"\d{9,13}([.,]\d*)?", first):
        number = f"try_cast(replace({column}, ',', '.') AS DOUBLE)"
        value = f"{number} / 1000" if re.match(r"\d{12}", first) else number
    elif date := re.match(r"\d\d?([./-])\d\d?\1(\d{4}|\d\d)\b", first):
        order = _order(texts, name, day_first or date[1] == ".")
        day = date[1].join([*order, "%Y" if len(date[2]) == 4 else "%y"])
        value = f"epoch(try_strptime({column}, {[f'{day} {clock}' for clock in _CLOCKS]}))"
    else:
        value = f"""CASE WHEN {column} LIKE '____-__-_____:__:__'
            THEN epoch(try_cast({column} AS TIMESTAMP))
            ELSE coalesce(epoch(try_strptime({column}, {_OTHERS})), CASE WHEN {column} LIKE '%:%'
                THEN epoch(try_cast(regexp_replace({column}, ' ([+-])', '\\1') AS TIMESTAMPTZ)) END)
            END"""
    return value


def _order(texts: list[str], name: str, day_first: bool) -> tuple[str, str]:
    pairs = {
        (int(m[1]), int(m[2])) for text in texts if (m := re.match(r"(\d\d?)\D(\d\d?)\D", text))
    }
    if any(second > 12 for _, second in pairs):
        return "%m", "%d"
    if day_first or any(first > 12 for first, _ in pairs) or all(a == b for a, b in pairs):
        return "%d", "%m"
    raise UserError(
        f"{name} has the time {texts[0]}, in which day and month could be either way round. "
        "Write times as 2021-01-05T13:52:40."
    )


def bad_time(name: str, text: str) -> UserError:
    return UserError(
        f"{name} has the time '{text[:40]}', which cannot be read as a date with its time of day. "
        "Write times as 2021-01-05T13:52:40."
    )
