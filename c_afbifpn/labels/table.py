"""CSV tables, as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

from .files import finite, read_bytes

Row = dict[str, str]
_EMPTY = ("", "nan", "na", "n/a", "null", "none")


def plain_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def read_table(path: Path, wanted: Collection[str]) -> list[Row] | None:
    """The rows below the first one that names a column of `wanted`, or None if none does.

    Their keys are plain, and empty cells are left out.
    """
    text = read_bytes(path).decode("utf-8-sig")
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for _, row in zip(range(20), rows, strict=False):
            header = list(map(plain_key, row))
            if sum(map(bool, header)) > 1 and any(name in wanted for name in header):
                return [cells for row in rows if (cells := _cells(header, row, rows.line_num))]
    return None


def _cells(header: list[str], row: list[str], line: int) -> Row:
    if any(cell.strip() for cell in row[len(header) :]):
        raise ValueError(f"line {line} has more cells than the header")
    cells = zip(header, map(str.strip, row), strict=False)
    return {name: cell for name, cell in cells if cell.lower() not in _EMPTY}


def number(text: str) -> float:
    """With a decimal point or comma."""
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {text} may mark decimals or thousands")
    return finite(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
