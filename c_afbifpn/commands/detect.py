"""Find ships, or another model's objects, in scenes and images."""

import argparse
import os
import sys
from pathlib import Path

from tqdm import tqdm

from .. import __version__
from ..errors import UserError
from ..inference.detections import Detections
from ..inference.detector import OVERLAP, TILE, Detector
from ..inference.engines import ENGINES, locate_model
from ..inference.sources import digest, fetch
from ..outputs.records import Records, file_state
from ..outputs.survey import Survey
from ..outputs.writers import choose_writer, write_detections
from ..scenes.scaling import UNITS
from ..scenes.scene import PREVIEW_SUFFIX, find_scenes
from .ranks import gather, ranks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, rasters, .SAFE or .zip products, folders",
    )
    add("--output", "-o", required=True, type=Path, help="a .geojson, .csv or .json (COCO) file")
    add("--model", help="a shared model, an exported .onnx or a run's folder (default: ship)")
    add("--threshold", type=float, help="the lowest score to report (default: the model's own)")
    add("--band", help="a number from 1, or a polarisation (default: VV or HH, or else 1)")
    add(
        "--units",
        type=str.lower,
        choices=UNITS,
        default="auto",
        help="of the pixels (default: told from the file)",
    )
    add("--pixel-size", type=float, metavar="METRES", help="for inputs with no georeferencing")
    add("--land-mask", type=Path, help="land polygons, or a raster in which land is not zero")
    add("--preview", action="store_true", help=f"write pictures to OUTPUT{PREVIEW_SUFFIX}/")
    add("--tile", type=int, default=TILE, help="the side of a tile (default: %(default)s)")
    add("--overlap", type=int, default=OVERLAP, help="between tiles (default: %(default)s)")
    add("--engine", choices=ENGINES, default="auto")
    add("--device", help="cpu or cuda (default: a GPU where there is one)")


def run(args: argparse.Namespace) -> None:
    choose_writer(args.output)
    if args.output.is_dir():
        raise UserError(f"The output {args.output} is a folder. Name a file.")
    scenes = find_scenes(args.inputs)
    if args.land_mask:
        if not args.land_mask.exists():
            raise UserError(f"There is no land mask {args.land_mask}.")
        if args.land_mask.resolve() == args.output.resolve():
            raise UserError(f"The output would overwrite the land mask {args.land_mask}.")
        if any(map(os.path.isdir, args.inputs)):
            scenes = [name for name in scenes if Path(name).resolve() != args.land_mask.resolve()]
    args.output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(args.output.parent, os.W_OK):
        raise UserError(f"The folder {args.output.parent} is not writable. Choose another output.")

    with ranks() as (rank, world):
        results = gather(_search(args, scenes, scenes[rank::world]), world)
    if rank == 0:
        if results:
            write_detections([results[name] for name in scenes if name in results], args.output)
            print(f"Wrote {sum(map(len, results.values()))} detections to {args.output}")
        if failed := len(scenes) - len(results):
            sys.exit(f"error: {failed} of {len(scenes)} inputs failed." if len(scenes) > 1 else 1)


def _search(args: argparse.Namespace, scenes: list[str], share: list[str]) -> dict[str, Detections]:
    model = locate_model(args.model)
    detector = Detector(
        model, args.threshold, args.device, args.engine, args.tile, args.overlap, progress=True
    )
    several = len(scenes) > 1 or os.path.isdir(args.inputs[0])
    records = Records(args.output, _recipe(args, model)) if several else None
    options = args.band, args.units, args.pixel_size, args.land_mask, args.preview
    outcomes, results = Survey(detector, scenes, args.output, records, *options).run(share), {}
    for outcome in tqdm(
        outcomes, None, len(share), False, unit="scene", disable=not several or None
    ):
        if isinstance(found := outcome.found, UserError):
            tqdm.write(f"error: {found}", sys.stderr)
            continue
        results[outcome.scene] = found
        summary = (
            f"{found.image}: {found.width} x {found.height}, {found.units}, {len(found)} found"
        )
        summary += " (from an earlier run)" * outcome.remembered
        tqdm.write(summary.encode(errors="backslashreplace").decode())
    return results


def _recipe(args: argparse.Namespace, model: str) -> list[object]:
    options = ("threshold", "band", "units", "pixel_size", "tile", "overlap", "engine", "device")
    recipe = [__version__, digest(fetch(model)), *(getattr(args, key) for key in options)]
    if mask := args.land_mask:  # A shapefile is several files.
        siblings = sorted(p for p in mask.parent.iterdir() if p.stem == mask.stem)
        recipe += [file_state(p) for p in siblings if p.resolve() != args.output.resolve()]
        recipe.append(str(mask.resolve()))
    return recipe
