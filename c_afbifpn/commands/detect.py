"""Find ships, or another model's objects, in scenes and images."""

import argparse
import hashlib
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from tqdm import tqdm

from .. import __version__
from ..atomic import write_file
from ..data.scaling import UNITS
from ..errors import UserError
from ..inference import Detections, Detector, write_detections
from ..inference.detector import OVERLAP, TILE, locate_model
from ..inference.engines import ENGINES
from ..inference.preview import write_preview
from ..inference.scene import PREVIEW_SUFFIX, find_scenes, open_scene
from ..inference.writers import choose_writer, no_georeferencing
from ..weights.sources import digest, fetch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, rasters, .SAFE or .zip products, folders",
    )
    add("--output", "-o", required=True, type=Path, help="a .geojson, .csv or .json (COCO) file")
    add("--model", help="a shared model or a run's folder (default: the shipped ship detector)")
    add("--threshold", type=float, help="the lowest score to report (default: the model's own)")
    add("--band", help="a number from 1, or a polarisation (default: VV or HH, or else 1)")
    add(
        "--units",
        type=str.lower,
        choices=UNITS,
        default="auto",
        help="of pixels that are not 8-bit",
    )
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

    with _ranks() as (rank, world):
        job, results = _Job(args, scenes), {}
        share = scenes[rank::world]
        for name in tqdm(share, unit="scene", leave=False, disable=len(share) < 2 or None):
            try:
                results[name] = job.process(name)
            except UserError as error:
                tqdm.write(f"error: {error}", sys.stderr)
        if world > 1:
            parts: list[Any] = [None] * world
            distributed.all_gather_object(parts, results)
            results = {name: found for part in parts for name, found in part.items()}
    if rank == 0:
        if results:
            write_detections([results[name] for name in scenes if name in results], args.output)
            print(f"Wrote {sum(map(len, results.values()))} detections to {args.output}")
        if failed := len(scenes) - len(results):
            sys.exit(f"error: {failed} of {len(scenes)} inputs failed." if len(scenes) > 1 else 1)


@contextmanager
def _ranks() -> Iterator[tuple[int, int]]:
    """This process's rank, and the number of them, as torchrun sets them."""
    if "LOCAL_WORLD_SIZE" not in os.environ:
        yield 0, 1
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=timedelta(days=7))  # Shares end far apart.
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


class _Job:
    """Detects in one scene after another, and remembers each result beside the output."""

    def __init__(self, args: argparse.Namespace, scenes: list[str]) -> None:
        self.args, self.stems = args, Counter(Path(name).stem.lower() for name in scenes)
        model = fetch(locate_model(args.model))
        self.detector = Detector(
            model, args.threshold, args.device, args.engine, args.tile, args.overlap, progress=True
        )
        self.remember = len(scenes) > 1 or os.path.isdir(args.inputs[0])
        options = ("threshold", "band", "units", "tile", "overlap", "engine", "device")
        self.recipe = [__version__, digest(model), *(getattr(args, key) for key in options)]
        if args.land_mask:  # A shapefile is several files.
            stem = args.land_mask.stem
            siblings = [p for p in args.land_mask.parent.iterdir() if p.stem == stem]
            self.recipe += [
                _state(p) for p in sorted(siblings) if p.resolve() != args.output.resolve()
            ]
            self.recipe.append(str(args.land_mask.resolve()))

    def process(self, name: str) -> Detections:
        args, found = self.args, None
        record, overview, crops = self._files(name)
        fingerprint = _hash([*self.recipe, _state(Path(name)), _state(Path(f"{name}.aux.xml"))])
        remember = self.remember and os.path.exists(name)
        with suppress(OSError, ValueError, KeyError, TypeError):
            if remember and (stored := json.loads(record.read_bytes()))["made_with"] == fingerprint:
                found = Detections.from_dict(stored["found"] | {"image": name})
        note = " (from an earlier run)" if found is not None else ""
        if found is None or args.preview:
            with open_scene(name, self.detector.colour, args.band, args.units) as scene:
                if scene.place is None and args.output.suffix.lower() == ".geojson":
                    raise no_georeferencing(name)
                if found is None:
                    found = self.detector.detect(scene, args.land_mask)
                    if remember:
                        write_file(
                            record, json.dumps({"made_with": fingerprint, "found": found.to_dict()})
                        )
                if args.preview:
                    write_preview(scene, found, overview, crops)
        summary = f"{name}: {found.width} x {found.height}, {found.units}, {len(found)} found{note}"
        tqdm.write(summary.encode(errors="backslashreplace").decode())
        return found

    def _files(self, name: str) -> tuple[Path, Path, Path]:
        """Where the scene's result is remembered, and its two pictures."""
        output, stem, key = self.args.output, Path(name).stem, _hash(os.path.abspath(name))
        stem = stem if self.stems[stem.lower()] == 1 else f"{stem}-{key[:8]}"
        pictures = output.with_name(output.stem + PREVIEW_SUFFIX)
        record = output.with_name(f".{output.name}.scenes") / f"{key}.json"
        return record, pictures / f"{stem}.scene.png", pictures / f"{stem}.crops.png"


def _state(path: Path) -> list[tuple[int, int]]:
    """Sizes and times that change when the file, or a file in the folder, does."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
