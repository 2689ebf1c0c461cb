"""Times `c-afbifpn train` on a generated scene of Sentinel-1's size, with GeoJSON labels.

Usage: python -m benchmarks.own_scene [--width 25000] [--height 16700] [--steps 60]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import shapely
from rasterio.transform import from_origin

from c_afbifpn.scenes.synthetic import draw_sea

BLOCK = 1000
PLACE = {"crs": "EPSG:32631", "transform": from_origin(400_000, 6_300_000, 10, 10)}


def write_scene(path: Path, width: int, height: int) -> int:
    """Returns the number of ships, which lie in every third block."""
    rng, features = np.random.default_rng(0), []
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype="uint16", **PLACE) as file:
        for i, (y, x) in enumerate(product(range(0, height, BLOCK), range(0, width, BLOCK))):
            rows, columns = min(BLOCK, height - y), min(BLOCK, width - x)
            amplitude, boxes = draw_sea(rows, columns, 4 * (i % 3 == 0), rng)
            window = (y, y + rows), (x, x + columns)
            file.write((amplitude * 5).astype(np.uint16), 1, window=window)
            features += [
                {"type": "Feature", "properties": {}, "geometry": box.__geo_interface__}
                for box in shapely.box(*np.add(boxes, [x, y, x, y]).T)
            ]
    labels = {"type": "FeatureCollection", "coordinates": "pixels", "features": features}
    path.with_suffix(".geojson").write_text(json.dumps(labels))
    return len(features)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"width": 25_000, "height": 16_700, "steps": 60}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ships, began = write_scene(Path(folder, "scene.tif"), args.width, args.height), time.time()
        words = ["train", folder, "--output", f"{folder}/run", "--steps", str(args.steps)]
        subprocess.run([sys.executable, "-m", "c_afbifpn.cli", *words], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{args.width} x {args.height} pixels, {ships} ships, {args.steps} steps: "
        f"{time.time() - began:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU-s, "
        f"{used.ru_maxrss / 1e6:.2f} GB"
    )


if __name__ == "__main__":
    main()
