"""Time and memory of the `detect` command, from one chip to a whole Sentinel-1 scene.

Usage: python -m benchmarks.scene_speed
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from c_afbifpn.data import load_dataset

from .mosaic import ENCODINGS, assemble, read_chips, write_tiled
from .timing import report

SIZES = [(6_250, 4_175), (12_500, 8_350), (25_000, 16_700)]
# A child's peak memory starts at its parent's size, so the parent of `detect` must be small.
_LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run_detect(source: str | Path, output: Path) -> tuple[float, float]:
    """Seconds from a cold start, and peak resident memory in GB."""
    detect = [sys.executable, "-m", "c_afbifpn.cli", "detect", str(source), "--output", str(output)]
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *detect], check=True, capture_output=True
    )
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, int(done.stdout.split()[-1]) * unit / 1e9


def main() -> None:
    dataset = load_dataset("ssdd_test")
    pixels = ENCODINGS["uint16"](assemble(read_chips(dataset)).amplitude)
    with tempfile.TemporaryDirectory() as scratch:
        seconds, memory = run_detect(dataset.records[0]["file_name"], Path(scratch, "chip.csv"))
        rows = [["One chip", f"{seconds:.1f}", "", f"{memory:.2f}"]]
        for width, height in SIZES:
            write_tiled(scene := Path(scratch, "scene.tif"), pixels, width, height)
            seconds, memory = run_detect(scene, Path(scratch, "ships.geojson"))
            rate = width * height / 1e6 / seconds
            rows.append(
                [f"{width:,} x {height:,} uint16", f"{seconds:.1f}", f"{rate:.1f}", f"{memory:.2f}"]
            )
    report("c-afbifpn detect, start-up included", ["Input", "Seconds", "Mpx/s", "Peak GB"], rows)


if __name__ == "__main__":
    main()
