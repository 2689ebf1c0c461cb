"""The options and the last steps that `detect` and `match` share."""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..inference.detections import Detections
from ..outputs.shapes import GEOMETRIES
from ..outputs.writers import FORMATS, write_detections


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", "-o", required=True, type=Path, help=f"a {FORMATS} (review page) file")
    add(
        "--ais",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="reports as CSV, Parquet or NMEA, zipped or not, or folders of them",
    )
    add("--time", help="in UTC, as 2021-01-05T13:52:40, for scenes that tell none")
    add("--geometry", choices=GEOMETRIES, default="box", help="on a map (default: %(default)s)")


def make_folder(output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise UserError(f"The folder {output.parent} is not writable. Choose another output.")


def write_results(results: Sequence[Detections], args: argparse.Namespace) -> None:
    write_detections(results, args.output, args.geometry)
    print(f"Wrote {sum(map(len, results))} detections to {args.output}")
    if statuses := [found.status for found in results if found.status is not None]:
        counts = Counter(status for own in statuses for status in own)
        names = ("matched", "unmatched", "fixed", "unknown")
        missed = sum(len(found.missed or ()) for found in results)
        print(", ".join(f"{counts[n]} {n}" for n in names) + f". AIS ships missed: {missed}")
