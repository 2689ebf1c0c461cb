"""`make demo`: train on generated chips, then find and name the ships of a generated scene.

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

from c_afbifpn.scenes.georeference import from_affine
from c_afbifpn.scenes.synthetic import draw_sea, write_chips

FOLDER = Path("output/demo")
PLACE = {"crs": "EPSG:32631", "transform": from_origin(520_000, 5_790_000, 10, 10)}
DAY, SILENT = "2026-06-01", 5


def call(*words: object) -> None:
    print(f"\n$ python {shlex.join(map(str, words))}", flush=True)
    subprocess.run([sys.executable, *map(str, words)], check=True)


def write_scene(path: Path) -> np.ndarray:
    """16-bit amplitude with 10 m pixels, in the North Sea. Returns the ships' boxes."""
    amplitude, boxes = draw_sea(1500, 2000, 30, np.random.default_rng(1), land=0.15)
    with rasterio.open(path, "w", "GTiff", 2000, 1500, 1, dtype="uint16", **PLACE) as file:
        file.write((amplitude * 5).astype(np.uint16), 1)
        file.update_tags(ACQUISITION_START_TIME=f"{DAY}T06:00:00")
    return boxes


def write_ais(path: Path, boxes: np.ndarray) -> None:
    """In NOAA's columns, for ships at anchor: those of `boxes`, and one that is not drawn."""
    middles = np.vstack([(boxes[:, :2] + boxes[:, 2:]) / 2, [1000, 750]])
    places = from_affine(PLACE["transform"], PLACE["crs"]).locate(middles)
    lengths = [*np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T) * 9, 12]
    rows = (
        f"{244_000_001 + i},{DAY}T{clock},{lat:.5f},{lon:.5f},0,360,DEMO {i + 1},{lengths[i]:.0f}\n"
        for clock in ("05:58:30", "06:01:30")
        for i, (lon, lat) in enumerate(places)
    )
    path.write_text("MMSI,BaseDateTime,LAT,LON,SOG,COG,VesselName,Length\n" + "".join(rows))


def map_ships() -> str:
    """Detects, matches and writes the review page. Returns what came of it."""
    scene, ais, found = FOLDER / "scene.tif", FOLDER / "ais.csv", FOLDER / "ships.geojson"
    boxes, page = write_scene(scene), FOLDER / "ships.html"
    write_ais(ais, boxes[SILENT:])
    call("-m", "c_afbifpn.cli", "detect", scene, "--output", found, "--preview")
    call("-m", "c_afbifpn.cli", "match", found, "--ais", ais, "--output", page)
    count = len(json.loads(found.read_text())["features"])
    return (
        f"The shipped model made {count} detections in a scene with {len(boxes)} ships, of which "
        f"{SILENT} send no AIS. To review them, open {page.absolute().as_uri()}"
    )


def main() -> None:
    write_chips(FOLDER / "chips", {"train": 300, "val": 40})
    run = next(path for i in count(1) if not (path := FOLDER / f"run{i}").exists())
    call("train_net.py", "--config-file", "configs/quick_schedules/demo.yaml", "OUTPUT_DIR", run)
    call("-m", "c_afbifpn.cli", "compare", run, "--figure", FOLDER / "detections.png")
    mapped = map_ships()

    scores = json.loads((run / "inference/scores.json").read_text())["chips:val"]["bbox"]
    print(
        f"\nTrained from random weights: AP {scores['AP']:.1f}, AP50 {scores['AP50']:.1f} on new "
        f"chips. See {FOLDER / 'detections.png'}.\n{mapped}"
    )


if __name__ == "__main__":
    main()
