"""The `c-afbifpn` command."""

import argparse
from collections.abc import Sequence

from . import __version__
from .commands import check, compare, detect, export
from .errors import exit_on_error
from .runtime import tune_process


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="c-afbifpn")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (detect, check, export, compare):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    with exit_on_error():
        tune_process()
        args.run(args)


if __name__ == "__main__":
    main()
