"""Time and memory of the whole `detect` command, beside YOLO11n's network alone in INT8.

Usage: .peers/bin/python -m benchmarks.scene_speed [--rounds N] [WORD ...]

Words pick the rows whose names hold them. The scenes are made of real ships and land on generated
sea, because no whole product is among the data sets.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio

from c_afbifpn.data import load_dataset

from .mosaic import ENCODINGS, assemble, read_chips, write_tiled
from .timing import report
from .yolo import int8_rate

SIZE, PATTERN = (25_000, 16_700), (5_568, 6_250)
SHIPS = 80  # in the pattern, so about 1,000 in a scene
# A child's peak memory starts at its parent's size, so the parent of `detect` must be small.
_LAUNCHER = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], check=True); "
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run_detect(source: Path, output: Path) -> tuple[float, float, int]:
    """Seconds from a cold start, peak resident memory in GB, and the number of detections."""
    shutil.rmtree(output.with_name(f".{output.name}.scenes"), ignore_errors=True)
    detect = [sys.executable, "-m", "c_afbifpn.cli", "detect", str(source), "--output", str(output)]
    words = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *detect], text=True).split()
    unit = 1 if sys.platform == "darwin" else 1024
    return float(words[-2]), int(words[-1]) * unit / 1e9, int(words[words.index("Wrote") + 1])


def open_sea() -> np.ndarray:
    """Speckle of a GRD's looks and grain, under patches of wind, with OpenSARShip's test chips."""
    rng, (height, width) = np.random.default_rng(0), PATTERN
    power = cv2.resize(rng.gamma(2.4, 1 / 2.4, (height * 2 // 3, width * 2 // 3)), (width, height))
    wind = cv2.resize(rng.uniform(60, 130, (9, 10)), (width, height), interpolation=cv2.INTER_CUBIC)
    sea = (np.sqrt(power) * wind).astype(np.float32)
    for record in load_dataset("opensarship_test").records[:SHIPS]:
        with rasterio.open(record["file_name"]) as file:
            chip = file.read(record["band"])
        y, x = rng.integers(0, np.subtract(PATTERN, chip.shape))
        sea[y : y + chip.shape[0], x : x + chip.shape[1]] = chip * wind[y, x] / np.median(chip)
    return sea


def with_land(sea: np.ndarray) -> np.ndarray:
    """The first third of the rows become HRSID's test chips of towns and harbours."""
    chips = sorted(read_chips(load_dataset("hrsid_test")), key=lambda chip: -chip.amplitude.mean())
    land, scene = np.hstack([chip.amplitude for chip in chips[:8]]) * 8, sea.copy()
    rows = len(sea) // 3
    scene[:rows] = np.tile(land, (3, 1))[:rows, : sea.shape[1]]
    return scene


def write_product(path: Path, pixels: np.ndarray) -> None:
    write_tiled(tiff := path.with_suffix(".tiff"), pixels, *SIZE)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(tiff, "S1A.SAFE/measurement/s1a-iw-grd-vv-20240102t030405-001.tiff")
    tiff.unlink()


def copy_chips(folder: Path, count: int) -> None:
    folder.mkdir()
    for record in (load_dataset("ssdd_test").records + load_dataset("ssdd_train").records)[:count]:
        shutil.copy(record["file_name"], folder)


def inputs() -> dict[str, tuple[str, float, Callable[[Path], None]]]:
    """Each row's file name, megapixels and writer."""
    sea = open_sea()
    counts, decibels = sea.astype(np.uint16), 20 * np.log10(sea / 600)
    mosaic = ENCODINGS["uint16"](assemble(read_chips(load_dataset("ssdd_test"))).amplitude)
    tiled, deflated = (
        {"tiled": True, "blockxsize": 512, "blockysize": 512},
        {"compress": "deflate", "zlevel": 1},
    )
    scenes: dict[str, tuple[np.ndarray, tuple[int, int], dict[str, Any]]] = {
        "Sea, uint16 in strips": (counts, SIZE, {}),
        "One third land": (with_land(sea).astype(np.uint16), SIZE, {}),
        "SSDD's chips edge to edge": (mosaic, SIZE, {}),
        "Sea, in tiles": (counts, SIZE, tiled),
        "Sea, deflated strips": (counts, SIZE, deflated),
        "Sea, deflated tiles": (counts, SIZE, tiled | deflated),
        "Sea, float32 dB": (decibels, SIZE, {}),
        "Sea, 43,000 px wide, deflated strips": (counts, (43_000, 9_700), deflated),
        "Sea, ten times the area": (counts, (79_000, 52_900), {"bigtiff": "yes"}),
    }
    rows: dict[str, tuple[str, float, Callable[[Path], None]]] = {
        name: (
            "scene.tif",
            w * h / 1e6,
            partial(write_tiled, pixels=pixels, width=w, height=h, **options),
        )
        for name, (pixels, (w, h), options) in scenes.items()
    }
    rows["Sea, zipped product"] = (
        "scene.zip",
        np.prod(SIZE) / 1e6,
        partial(write_product, pixels=counts),
    )
    rows["A folder of 1,000 chips"] = "chips", 0, partial(copy_chips, count=1000)
    rows["One chip"] = "chip", 0, partial(copy_chips, count=1)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        peer = int8_rate(assemble(read_chips(load_dataset("ssdd_test"))).amplitude, Path(scratch))
    for name, (file, megapixels, write) in inputs().items():
        if args.words and not any(word in name for word in args.words):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            write(source := Path(scratch, file))
            output = Path(scratch, "ships.geojson" if megapixels else "ships.csv")
            os.sync()
            runs = [(*run_detect(source, output), peer()) for _ in range(args.rounds)]
        seconds, memory, found, peer_rate = map(statistics.median, zip(*runs, strict=True))
        rates = [
            f"{megapixels / seconds:.0f}",
            f"{peer_rate:.0f}",
            f"{megapixels / seconds / peer_rate:.1f}x",
        ]
        rows.append(
            [name, f"{found:,}", f"{seconds:.1f}", f"{memory:.2f}", *rates * bool(megapixels)]
        )
        print(*rows[-1], sep="; ", file=sys.stderr)
    headers = ["Input", "Found", "Seconds", "Peak GB", "Mpx/s", "YOLO11n", "Ratio"]
    report("c-afbifpn detect, from start to written file", headers, rows)


if __name__ == "__main__":
    main()
