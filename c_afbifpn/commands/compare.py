"""Tabulate runs: mean and spread over seeds, and an interval for each difference from the first."""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..drawing import FOUND, TRUE, WIDEST, corners_of, draw_boxes, part_around, save_picture, sheet
from ..errors import UserError
from ..requirements import need_detectron2
from ..scenes.scene import open_scene

if TYPE_CHECKING:
    from ..engine.comparison import Run

FIGURE_IMAGES, FIGURE_SIDE = 4, 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        type=Path,
        metavar="FOLDER",
        help="runs, or folders of runs; baseline first",
    )
    add("--dataset", help="the test set (default: the last one of the first run)")
    add("--resamples", type=int, default=1000, help="of the test images (default: %(default)s)")
    add(
        "--figure", type=Path, metavar="PICTURE", help="draw the rows side by side, as .png or .jpg"
    )
    add("--threshold", type=float, default=0.5, help="for the figure (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    need_detectron2("`compare`")
    from ..engine.comparison import find_rows, table

    if args.resamples < 1:
        raise UserError("--resamples must be at least 1.")
    if args.figure and args.figure.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"The figure {args.figure} must end in .png or .jpg.")
    rows = find_rows(args.runs, args.dataset)
    firsts = {name: runs[0] for name, runs in rows.items()}
    first = next(iter(firsts.values()))
    release = first.truth.get("info", {}).get("labels")
    title = f"{first.dataset}, on {release}" if release else first.dataset
    print(f"{title}\n\n{table(rows, args.resamples)}")
    if args.figure:
        _draw(firsts, args.threshold, args.figure)
        print(f"\nWrote {args.figure}")


def _draw(runs: dict[str, "Run"], threshold: float, path: Path) -> None:
    """The images with the most objects: a choice that no model's result has a say in."""
    truth = next(iter(runs.values())).truth
    counts = Counter(annotation["image_id"] for annotation in truth["annotations"])
    columns: dict[str, list[dict[str, Any]]] = {"ground truth": truth["annotations"]}
    columns |= {
        n: [p for p in run.predictions if p["score"] >= threshold] for n, run in runs.items()
    }
    cells = []
    for image in sorted(truth["images"], key=lambda image: -counts[image["id"]])[:FIGURE_IMAGES]:
        boxes = {
            name: corners_of([item for item in items if item["image_id"] == image["id"]])
            for name, items in columns.items()
        }
        first = boxes["ground truth"][:1, :2].sum(0)
        with open_scene(image["file_name"], colour=True) as scene:
            picture, place = part_around(scene, first, WIDEST, FIGURE_SIDE)
        for i, (name, own) in enumerate(boxes.items()):
            cells.append((picture.copy(), f"{name}: {len(own)}"))
            draw_boxes(cells[-1][0], place(own), FOUND if i else TRUE)
    save_picture(sheet(cells, FIGURE_SIDE, len(columns)), path)
