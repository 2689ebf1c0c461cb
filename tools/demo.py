"""`make demo`: train on generated chips, then map the ships of a generated scene.

Everything goes into output/demo/. Each run of the demo trains in a new folder there.
"""

import json
import shlex
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

from c_afbifpn.scenes.synthetic import draw_sea, write_chips

FOLDER = Path("output/demo")


def call(*words: object) -> None:
    print(f"\n$ python {shlex.join(map(str, words))}", flush=True)
    subprocess.run([sys.executable, *map(str, words)], check=True)


def write_scene(path: Path) -> int:
    """16-bit amplitude with 10 m pixels, in the North Sea. Returns the number of ships."""
    amplitude, boxes = draw_sea(1500, 2000, 30, np.random.default_rng(1), land=0.15)
    place = {"crs": "EPSG:32631", "transform": from_origin(520_000, 5_790_000, 10, 10)}
    with rasterio.open(path, "w", "GTiff", 2000, 1500, 1, dtype="uint16", **place) as file:
        file.write((amplitude * 5).astype(np.uint16), 1)
    return len(boxes)


def main() -> None:
    write_chips(FOLDER / "chips", {"train": 300, "val": 40})
    run = next(path for i in count(1) if not (path := FOLDER / f"run{i}").exists())
    call("train_net.py", "--config-file", "configs/quick_schedules/demo.yaml", "OUTPUT_DIR", run)
    call("-m", "c_afbifpn.cli", "compare", run, "--figure", FOLDER / "detections.png")
    ships, output = write_scene(FOLDER / "scene.tif"), FOLDER / "ships.geojson"
    call("-m", "c_afbifpn.cli", "detect", FOLDER / "scene.tif", "--output", output, "--preview")

    scores = json.loads((run / "inference/scores.json").read_text())["chips:val"]["bbox"]
    found = len(json.loads(output.read_text())["features"])
    print(
        f"\nTrained from random weights: AP {scores['AP']:.1f}, AP50 {scores['AP50']:.1f} on new "
        f"chips. See {FOLDER / 'detections.png'}.\nThe shipped model made {found} detections in a "
        f"scene with {ships} ships. See {output} and {FOLDER / 'ships_preview'}."
    )


if __name__ == "__main__":
    main()
