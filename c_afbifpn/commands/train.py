"""Train a model on a folder of labelled scenes or images."""

import argparse
from pathlib import Path

from ..errors import UserError
from ..requirements import need_detectron2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folder",
        type=Path,
        metavar="FOLDER",
        help="scenes with vector labels, COCO, VOC, YOLO or DOTA",
    )
    add("--output", "-o", required=True, type=Path, metavar="RUN", help="a folder for the run")
    add("--model", help="a shared model, a run or a config to start from (default: by the data)")
    add("--steps", type=int, help="of training (default: by the size of the data)")
    add("--classes", metavar="NAME,...", help="to learn. The others become background")
    add("--resume", action="store_true", help="continue the run in RUN")
    add(
        "--set",
        nargs=2,
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="a config value to change, as for train_net.py; repeatable",
    )


def run(args: argparse.Namespace) -> None:
    need_detectron2("`train`")
    from ..engine.recipe import train_folder

    if args.steps is not None and args.steps < 1:
        raise UserError("--steps must be at least 1.")
    classes = [name.strip() for name in (args.classes or "").split(",") if name.strip()]
    train_folder(
        args.folder, args.output, args.model, args.steps, classes, args.resume, dict(args.set)
    )
