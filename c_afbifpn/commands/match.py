"""Name detections from AIS, and find the silent ships and the fixed objects."""

import argparse
from pathlib import Path

from ..outputs.overwriting import check_replaceable
from ..outputs.rows import own_columns
from ..outputs.writers import choose_writer
from .results import add_result_arguments, make_folder, write_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="DETECTIONS",
        help="outputs of detect, or CSV files with lon, lat and time",
    )
    add_result_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..maritime.matching import match  # Only here, because it slows the start of every command.
    from ..outputs.reading import read_detections

    choose_writer(args.output)
    paths = {path.resolve(): path for path in args.inputs}.values()
    results = [found for path in paths for found in read_detections(path)]
    check_replaceable(args.output, own_columns(results))
    make_folder(args.output)
    write_results(match(results, args.ais, args.time), args)
