"""The `c-afbifpn` command."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence

from . import __version__
from .commands import check, compare, detect, export, match, train
from .errors import exit_on_error
from .runtime import tune_process


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="c-afbifpn")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (detect, match, train, check, export, compare):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(_with_area_attached(sys.argv[1:] if argv is None else argv))
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    with exit_on_error():
        tune_process()
        args.run(args)


def _with_area_attached(words: Sequence[str]) -> list[str]:
    """argparse would take a box that starts with a western longitude for an option."""
    box = r"(?<![^\0])--area\0((?:-?[\d.]+[,\0 ]+){3}-?[\d.]+)(?![^\0])"
    text = re.sub(box, lambda match: "--area=" + match[1].replace("\0", ","), "\0".join(words))
    return text.split("\0") if words else []


if __name__ == "__main__":
    main()
