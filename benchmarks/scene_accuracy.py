"""AP on whole scenes against AP on their chips, in every encoding, and false alarms.

Usage: python -m benchmarks.scene_accuracy [--dataset ssdd_test] [--model M] [--rasters FILE ...]
"""

import argparse

import numpy as np
import rasterio
from rasterio.transform import GCPTransformer

from c_afbifpn import Detector
from c_afbifpn.data import load_dataset
from c_afbifpn.inference.georeference import from_control_points, metres_between, reproject
from c_afbifpn.runtime import tune_process

from .mosaic import ENCODINGS, Labelled, assemble, average_precision, read_chips, unclip
from .timing import report

CROP = 128


def encodings(model: str | None, chips: list[Labelled]) -> None:
    detector, rng = Detector(model, threshold=0.01), np.random.default_rng(0)
    exact = Detector(model, threshold=0.01, engine="openvino")
    plain, bright = assemble(chips), [unclip(chip, rng) for chip in chips]
    rows = [
        [
            "Chips, one by one",
            *(f"{average_precision(detector, chips, e):.1f}" for e in ("uint8", "uint16")),
        ],
        ["Scene, float32 engine", f"{average_precision(exact, [plain], 'uint8'):.1f}"],
    ]
    scenes = {
        "Scene": plain,
        "Scene, ships 30-40 dB above the sea": assemble(bright),
        "The same, 70% land, no mask": assemble(bright, land=0.7),
    }
    for name, scene in scenes.items():
        rows.append([name, *(f"{average_precision(detector, [scene], e):.1f}" for e in ENCODINGS)])
    report(f"AP; the scene is {plain.amplitude.shape[::-1]} pixels", ["", *ENCODINGS], rows)


def false_alarms(detector: Detector, chips: list[Labelled], rasters: list[str]) -> None:
    """On every square of a grid that touches no ship. Land is told from sea by its contrast."""
    counts: dict[str, list[int]] = {"sea": [], "land or coast": []}
    for chip in chips:
        for y in range(0, len(chip.amplitude) - CROP + 1, CROP):
            for x in range(0, chip.amplitude.shape[1] - CROP + 1, CROP):
                near = (chip.boxes[:, :2] < [x + CROP + 8, y + CROP + 8]) & (
                    chip.boxes[:, 2:] > [x - 8, y - 8]
                )
                if not near.all(1).any():
                    crop = chip.amplitude[y : y + CROP, x : x + CROP]
                    contrast = crop.reshape(16, 8, 16, 8).mean((1, 3)).std()
                    kind = "land or coast" if contrast > 15 else "sea"
                    counts[kind].append(len(detector(crop.astype(np.uint8))))
    totals = [
        (f"Crops of {kind}", sum(n), len(n) * CROP**2 / 1e6) for kind, n in counts.items() if n
    ]
    for path in rasters:
        found = detector(path)
        totals.append((path.rpartition("/")[2], len(found), found.width * found.height / 1e6))
    rows = [[name, f"{area:.2f}", count, f"{count / area:.1f}"] for name, count, area in totals]
    headers = ["No ships in", "Megapixels", "False alarms", "Per megapixel"]
    report(f"False alarms at the threshold of {detector.threshold}", headers, rows)


def held_out_control_points(path: str) -> None:
    """Leave out each control point in turn, and predict it from the others."""
    with rasterio.open(path) as file:
        points, crs = file.gcps
    if not points:
        return
    pixels, places = np.array([[(p.col, p.row), (p.x, p.y)] for p in points]).swapaxes(0, 1)
    spline, polynomial = [], []
    for i in range(len(points)):
        place = from_control_points(np.delete(pixels, i, 0), np.delete(places, i, 0), crs)
        assert place is not None
        spline.append(place.locate(pixels[i]))
        with GCPTransformer(points[:i] + points[i + 1 :]) as fit:
            guess = np.array(fit.xy(points[i].row, points[i].col, offset="ul"))
        polynomial.append(reproject(guess, crs, "EPSG:4326"))
    truth, rows = reproject(places, crs, "EPSG:4326"), []
    for name, guesses in (("Thin-plate spline (ours)", spline), ("GDAL's polynomial", polynomial)):
        errors = metres_between(np.array(guesses), truth)
        rows.append([name, *(f"{value:.0f}" for value in np.percentile(errors, [50, 95, 100]))])
    pixel = metres_between(truth[0], truth[-1]) / np.linalg.norm(pixels[0] - pixels[-1])
    title = f"Error in metres at {len(points)} held-out control points; a pixel is {pixel:.0f} m"
    report(title, ["", "Median", "95%", "Worst"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="ssdd_test")
    parser.add_argument("--model")
    parser.add_argument("--rasters", nargs="*", default=[], help="real scenes with no ships")
    args = parser.parse_args()
    tune_process()
    chips = read_chips(load_dataset(args.dataset))
    encodings(args.model, chips)
    false_alarms(Detector(args.model), chips, args.rasters)
    for path in args.rasters:
        held_out_control_points(path)


if __name__ == "__main__":
    main()
