"""AIS as raw sentences, each with a time in a tag block, or before or after it on its line."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import tables
from ..errors import UserError

_COLUMNS = ("mmsi", "time", "lon", "lat", "sog", "cog", "name", "length")
_SENTENCE = r"![A-Z]{2}VD[MO],[^*]*\*[0-9A-Fa-f]{2}"
_STAMPS = (
    r"[\\,]c:(\d{9,13})",
    r"(\d{1,4}[./-]\d\d?[./-]\d{1,4}[T ]\d\d?:\d\d:\d\d(?:\.\d+)?(?:Z| ?[+-]\d\d:?\d\d)?)",
    r"^\W?(\d{10}(?:\d{3}|\.\d+)?)\b",
    r"\*[0-9A-Fa-f]{2}.*[,;\s](\d{10}(?:\d{3}|\.\d+)?)\b",
)
_POSITIONS, _PARTICULARS = {1, 2, 3, 18, 19, 27}, {5, 19, 24}  # the types that ships send
_UNKNOWN_KNOTS = 63  # in type 27, whose speeds are whole knots


def is_nmea(lines: list[str]) -> bool:
    return any(re.search(_SENTENCE, line) for line in lines)


def decode(
    database: Any, name: str, table: str, sample: list[str], reach: float, output: Path
) -> None:
    """Writes, as CSV, the reports of `table` near the times of `windows`."""
    stamps = {p: [m[1] for line in sample if (m := re.search(p, line))] for p in _STAMPS}
    pattern = max(stamps, key=lambda p: len(stamps[p]))
    if not stamps[pattern]:
        raise UserError(
            f"{name} has NMEA sentences with no times. Give a log with a time on each line, or in "
            "tag blocks."
        )
    time = tables.seconds(f"regexp_extract(line, '{pattern}', 1)", stamps[pattern], name)
    spans = database.sql("SELECT DISTINCT first, last FROM windows").fetchall()
    wanted = [f"time BETWEEN {a - reach} AND {b + reach}" for a, b in spans]
    wanted += [r"time IS NULL AND regexp_matches(line, 'VD[MO],\d,[2-9]')" if spans else "false"]
    # Decoding is slow, so it gets one message a step for each type and MMSI, which are the first
    # seven characters. Later parts of a message often have no time, and must stay in their order.
    lines = database.execute(
        f"""CREATE OR REPLACE TABLE lines AS
            SELECT time, regexp_extract(line, '{_SENTENCE}') AS text
            FROM (SELECT line, {time} AS time FROM {table})
            WHERE {" OR ".join(wanted)};
        CREATE OR REPLACE VIEW numbered AS SELECT rowid AS number, * FROM lines;
        SELECT time, text FROM numbered WHERE text[8] != '1' OR number IN (
            SELECT min(number) FROM timely('numbered') GROUP BY step, split_part(text, ',', 6)[:7]
        ) ORDER BY number"""
    )
    rows, names, lengths = [], {}, {}
    for seconds, kind, message in _messages(lines):
        if kind in _PARTICULARS:
            if shipname := getattr(message, "shipname", None):
                names[message.mmsi] = shipname
            if length := sum(getattr(message, end, 0) or 0 for end in ("to_bow", "to_stern")):
                lengths[message.mmsi] = length
        if kind in _POSITIONS and seconds is not None:
            speed = None if (kind, message.speed) == (27, _UNKNOWN_KNOTS) else message.speed
            rows.append((message.mmsi, seconds, message.lon, message.lat, speed, message.course))
    with output.open("w", newline="", encoding="utf-8") as file:
        (writer := csv.writer(file)).writerow(_COLUMNS)
        writer.writerows((*row, names.get(row[0]), lengths.get(row[0])) for row in rows)


def _messages(lines: Any) -> Iterator[tuple[float | None, int, Any]]:
    """The time, type and content of each whole message whose checksum holds."""
    from pyais.exceptions import AISBaseException  # Only here, because it is slow to import.
    from pyais.stream import IterMessages

    time = None

    def sentences() -> Iterator[bytes]:
        nonlocal time
        while batch := lines.fetchmany(10_000):
            for time, text in batch:  # noqa: B007  The loop below reads it.
                yield text.encode()

    for sentence in IterMessages(sentences()):
        if sentence.ais_id in _POSITIONS or sentence.ais_id in _PARTICULARS:
            try:
                if sentence.is_valid:
                    yield time, sentence.ais_id, sentence.decode()
            except AISBaseException:
                continue
