"""Find ships, or another model's objects, in scenes and images."""

import argparse
import os
import sys
from pathlib import Path

from tqdm import tqdm

from .. import __version__
from ..errors import OutsideAreaError, UserError
from ..inference.detections import Detections
from ..inference.detector import MASK_RADIUS, OVERLAP, TILE, Detector
from ..inference.engines import ENGINES, locate_model
from ..inference.sources import digest, fetch
from ..outputs.overwriting import check_replaceable
from ..outputs.records import Records, file_state
from ..outputs.survey import Survey
from ..outputs.writers import choose_writer
from ..scenes.placing import stated_time
from ..scenes.products import PREVIEW_SUFFIX, Files, find_scenes
from ..scenes.scaling import UNITS
from ..urls import public
from .ranks import gather, ranks
from .results import add_result_arguments, make_folder, write_results

_READING = ("band", "units", "pixel_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, rasters, .SAFE or .zip products, folders",
    )
    add_result_arguments(parser)
    add("--model", help="a shared model, an exported .onnx or a run's folder (default: ship)")
    add("--threshold", type=float, help="the lowest score to report (default: the model's own)")
    add("--band", help="a number from 1, or a polarisation (default: all backscatter)")
    add(
        "--units",
        type=str.lower,
        choices=UNITS,
        default="auto",
        help="of the pixels (default: told from the file)",
    )
    add("--pixel-size", type=float, metavar="METRES", help="for inputs with no georeferencing")
    add(
        "--land-mask",
        type=Path,
        action="append",
        default=[],
        help="polygons or points to leave out, or a raster in which they are not zero; repeatable",
    )
    add(
        "--mask-radius",
        type=float,
        default=MASK_RADIUS,
        metavar="METRES",
        help="around a mask's points (default: %(default)s)",
    )
    add("--area", help="search only here: WEST,SOUTH,EAST,NORTH in degrees, or a file of polygons")
    add("--preview", action="store_true", help=f"write pictures to OUTPUT{PREVIEW_SUFFIX}/")
    add("--tile", type=int, default=TILE, help="the side of a tile (default: %(default)s)")
    add("--overlap", type=int, default=OVERLAP, help="between tiles (default: %(default)s)")
    add("--engine", choices=ENGINES, default="auto")
    add("--device", help="cpu or cuda (default: a GPU where there is one)")


def run(args: argparse.Namespace) -> None:
    choose_writer(args.output)
    masks = {mask.resolve() for mask in args.land_mask}
    for mask in args.land_mask:
        if not mask.exists():
            raise UserError(f"There is no land mask {mask}.")
    check_replaceable(args.output)
    if args.ais:  # Only then, because it slows the start of the command.
        from ..maritime.matching import check_ais, match

        check_ais(args.ais)
    scenes = find_scenes(args.inputs)
    if any(map(os.path.isdir, args.inputs)):
        scenes = [files for files in scenes if Path(files[0]).resolve() not in masks]
    make_folder(args.output)

    with ranks() as (rank, world):
        results = gather(_search(args, scenes, scenes[rank::world]), world)
    if rank == 0:
        found = [own for files in scenes if (own := results.get(files)) is not None]
        if found:
            write_results(match(found, args.ais) if args.ais else found, args)
        if failed := len(scenes) - len(results):
            sys.exit(f"error: {failed} of {len(scenes)} inputs failed." if len(scenes) > 1 else 1)
        if not found:
            raise UserError("No input meets the area. Give it as WEST,SOUTH,EAST,NORTH.")


def _search(
    args: argparse.Namespace, scenes: list[Files], share: list[Files]
) -> dict[Files, Detections | None]:
    """A scene outside the area gets None, and one that failed is left out."""
    timing = None if args.time is None else stated_time(args.time)
    model = locate_model(args.model)
    detector = Detector(
        model, args.threshold, args.device, args.engine, args.tile, args.overlap, progress=True
    )
    several = len(scenes) > 1 or os.path.isdir(args.inputs[0])
    records = Records(args.output, _recipe(args, model)) if several else None
    reading = {key: getattr(args, key) for key in _READING}
    scope = {key: getattr(args, key) for key in ("land_mask", "area", "mask_radius")}
    survey = Survey(
        detector, scenes, args.output, records, reading, scope, args.preview, timing, bool(args.ais)
    )
    results: dict[Files, Detections | None] = {}
    bar = {"total": len(share), "leave": False, "unit": "scene", "disable": not several or None}
    for outcome in tqdm(survey.run(share), **bar):
        if isinstance(found := outcome.found, OutsideAreaError):
            results[outcome.scene], line = None, str(found)
        elif isinstance(found, UserError):
            tqdm.write(f"error: {public(str(found))}", sys.stderr)
            continue
        else:
            results[outcome.scene] = found
            line = (
                f"{found.image}: {found.width} x {found.height}, {found.units}, {len(found)} found"
            )
            line += " (from an earlier run)" * outcome.remembered
        tqdm.write(line.encode(errors="backslashreplace").decode())
    return results


def _recipe(args: argparse.Namespace, model: str) -> list[object]:
    options = (*_READING, "threshold", "area", "mask_radius", "tile", "overlap", "engine", "device")
    recipe = [
        __version__,
        digest(fetch(model)),
        args.time,
        *(getattr(args, key) for key in options),
    ]
    for path in filter(Path.exists, [*args.land_mask, *map(Path, filter(None, [args.area]))]):
        # A shapefile is several files.
        siblings = sorted(p for p in path.parent.iterdir() if p.stem == path.stem)
        recipe += [file_state(str(p)) for p in siblings if p.resolve() != args.output.resolve()]
        recipe.append(str(path.resolve()))
    return recipe
