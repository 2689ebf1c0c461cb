"""The figures of the model card, through `Detector` as an analyst runs it.

Usage: python -m benchmarks.ship_accuracy [--split val] [--model M] [--only TABLE ...]
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from c_afbifpn import Detector
from c_afbifpn.data import Dataset, load_dataset
from c_afbifpn.data.builtin import ssdd_number
from c_afbifpn.labels.ssdd import LEAKED
from c_afbifpn.runtime import tune_process
from c_afbifpn.scoring.metrics import Json, as_predictions, coco_scores, ground_truth, ranked_hits

from .mosaic import ENCODINGS, Labelled, assemble, detect_all, read_chips, unclip
from .timing import report

LOWEST, CROP = 0.01, 128


def predict(detector: Detector, dataset: Dataset) -> tuple[Json, list[Json]]:
    found = (as_predictions(detector(r["file_name"]), r["image_id"]) for r in dataset.records)
    return ground_truth(dataset), [prediction for part in found for prediction in part]


def _cells(result: tuple[Json, list[Json]]) -> list[str]:
    scores = coco_scores(*result)
    return [f"{scores['AP']:.1f}", f"{scores['AP50']:.1f}"]


def datasets(model: str | None, split: str) -> None:
    sets = {name: load_dataset(f"{name}_{split}") for name in ("ssdd", "hrsid")}
    detector = Detector(model, LOWEST)
    results = {name: predict(detector, dataset) for name, dataset in sets.items()}
    parts = {"SSDD": ("ssdd", sets["ssdd"].records), "HRSID": ("hrsid", sets["hrsid"].records)}
    if split == "test":
        for place in ("inshore", "offshore"):
            parts[f"SSDD {place}"] = "ssdd", load_dataset(f"ssdd_test_{place}").records
        fresh = [r for r in sets["ssdd"].records if ssdd_number(r["file_name"]) not in LEAKED]
        parts["SSDD without the ten leaked images"] = "ssdd", fresh
    for name, dataset in sets.items():
        if crowded := [r for r in dataset.records if len(r["annotations"]) >= 20]:
            parts[f"{name.upper()} images of 20 ships or more"] = name, crowded
    rows = []
    for title, (name, records) in parts.items():
        ids, truth = (
            {r["image_id"] for r in records},
            ground_truth(replace(sets[name], records=records)),
        )
        own = [p for p in results[name][1] if p["image_id"] in ids]
        rows.append([title, str(len(truth["annotations"])), *_cells((truth, own))])
    if model is None:
        exact = Detector(None, LOWEST, engine="openvino")
        rows += [
            [f"{n.upper()}, in float32", "", *_cells(predict(exact, d))] for n, d in sets.items()
        ]
    report(f"{split} splits, on {sets['ssdd'].release}", ["", "Ships", "AP", "AP50"], rows)

    scores, hits, ships = ranked_hits(*results.values())
    rows = []
    for threshold in sorted({0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, detector.model.threshold}):
        right = hits[scores >= threshold]
        rows.append([f"{threshold:.2f}", f"{right.mean():.1%}", f"{right.sum() / ships:.1%}"])
    report("SSDD and HRSID together", ["Threshold", "Precision", "Recall"], rows)


def sentinel_1(model: str | None, split: str) -> None:
    """A ship is found if a box holds the middle of its drawn axis."""
    detector, records = Detector(model), load_dataset(f"opensarship_{split}").records
    root = Path(records[0]["file_name"]).parents[1]
    with (root / "ships.csv").open(encoding="utf-8") as file:
        table = {str(root / row["chip"]): row for row in csv.DictReader(file)}
    rows = []
    for band in ("VV", "VH"):
        chips = [table[r["file_name"]] for r in records if r["image_id"].endswith(band)]
        counts, lengths, drawn, angles = [], [], [], []
        for row in chips:
            head, tail = (
                np.array([float(row[f"{e}_{a}"]) for a in "xy"]) for e in ("head", "tail")
            )
            found, middle = detector(root / row["chip"], band, pixel_size=10), (head + tail) / 2
            found = found[((found.boxes[:, :2] <= middle) & (found.boxes[:, 2:] >= middle)).all(1)]
            counts.append(len(found))
            if len(found) and found.hulls is not None and found.length_m is not None:
                turn = np.degrees(np.arctan2(*found.hulls[0]) - np.arctan2(*head - tail))
                angles.append(abs((turn + 90) % 180 - 90))
                if row["length_m"]:
                    lengths.append(abs(found.length_m[0] / float(row["length_m"]) - 1))
                    drawn.append(abs(float(row["drawn_length_m"]) / float(row["length_m"]) - 1))
        errors = [
            f"{np.median(lengths):.1%}",
            f"{np.median(drawn):.1%}",
            f"{np.median(angles):.1f}°",
        ]
        rows.append(
            [
                band,
                f"{np.count_nonzero(counts)} of {len(chips)}",
                sum(n > 1 for n in counts),
                *errors,
            ]
        )
    headers = ["", "Found", "Twice", "Length error", "That of the drawn lengths", "Axis error"]
    report("Sentinel-1 chips at the default threshold; errors are medians", headers, rows)


def false_alarms(model: str | None, split: str) -> None:
    """In whole images, on the grid squares that touch no ship. Contrast tells land from sea."""
    detector, rows = Detector(model), []
    for name in ("ssdd", "hrsid"):
        counts: dict[str, list[int]] = {"sea": [], "land or coast": []}
        for chip in read_chips(load_dataset(f"{name}_{split}")):
            middles, (height, width) = (
                detector(chip.amplitude.astype(np.uint8)).middles,
                chip.amplitude.shape,
            )
            for y, x in np.ndindex(height // CROP, width // CROP):
                first, last = np.array([x, y]) * CROP, np.array([x + 1, y + 1]) * CROP
                if (
                    not ((chip.boxes[:, :2] < last + 8) & (chip.boxes[:, 2:] > first - 8))
                    .all(1)
                    .any()
                ):
                    crop = chip.amplitude[first[1] : last[1], first[0] : last[0]]
                    contrast = crop.reshape(16, 8, 16, 8).mean((1, 3)).std()
                    inside = ((middles >= first) & (middles < last)).all(1).sum()
                    counts["land or coast" if contrast > 15 else "sea"].append(inside)
        for kind, each in counts.items():
            area = len(each) * CROP**2 / 1e6
            rows.append(
                [f"{name.upper()} {kind}", f"{area:.1f}", sum(each), f"{sum(each) / area:.2f}"]
            )
    report(
        "False alarms at the default threshold", ["", "Megapixels", "Count", "Per megapixel"], rows
    )


def scenes(model: str | None, split: str) -> None:
    """Scores under 0.2 are left out."""
    detector, rng = Detector(model, 0.2), np.random.default_rng(0)
    chips = read_chips(load_dataset(f"ssdd_{split}"))
    plain = assemble(chips)
    rows = [[name, *_cells(detect_all(detector, [plain], name))] for name in ENCODINGS]
    falling = 10 ** np.linspace(-9 / 20, 0, plain.amplitude.shape[1], dtype=np.float32)
    noise = rng.uniform(0.2, 1.2, (len(plain.amplitude), 300)).astype(np.float32)
    variants = {
        "uint16, 9 dB dimmer on one side": Labelled(plain.amplitude * falling, plain.boxes),
        "uint16, with a strip of border noise": Labelled(
            np.hstack([plain.amplitude * 8, noise]), plain.boxes
        ),
        "uint16, ships 30-40 dB above the sea": assemble([unclip(chip, rng) for chip in chips]),
    }
    rows += [[name, *_cells(detect_all(detector, [s], "uint16"))] for name, s in variants.items()]
    report(f"SSDD's chips as one scene of {plain.amplitude.shape[::-1]}", ["", "AP", "AP50"], rows)


def pixel_sizes(model: str | None, split: str) -> None:
    """SSDD's pixels are unrecorded. They are taken for 10 m to coarsen, and for 2.5 m to refine."""
    detector, rng, rows = Detector(model, LOWEST), np.random.default_rng(0), []
    chips = read_chips(load_dataset(f"ssdd_{split}"))
    for metres, zoom in ((0.5, 5), (20, 0.5), (30, 1 / 3), (40, 0.25)):
        images = []
        for chip in chips:
            method = cv2.INTER_LINEAR if zoom > 1 else cv2.INTER_AREA
            amplitude = cv2.resize(chip.amplitude, None, fx=zoom, fy=zoom, interpolation=method)
            if zoom > 1:  # Finer pixels have speckle of their own.
                amplitude = amplitude * np.sqrt(
                    rng.standard_exponential(amplitude.shape, np.float32)
                )
            images.append(Labelled(amplitude, chip.boxes * zoom))
        rows.append(
            [f"{metres} m", *_cells(detect_all(detector, images, "uint16", pixel_size=metres))]
        )
    report("SSDD's chips resampled", ["Pixels", "AP", "AP50"], rows)


def main() -> None:
    tables = {f.__name__: f for f in (datasets, sentinel_1, false_alarms, scenes, pixel_sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test", choices=["val", "test"])
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    args = parser.parse_args()
    tune_process()
    for name in args.only:
        tables[name](args.model, args.split)


if __name__ == "__main__":
    main()
