"""Scenes put together from labelled chips, so that every ship's position is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.transform import from_origin

from c_afbifpn import Detector
from c_afbifpn.data import Dataset, read_image
from c_afbifpn.scenes.synthetic import draw_sea
from c_afbifpn.scoring.metrics import Json, as_predictions, ground_truth

GROUP = 40  # ships


def _decibels(amplitude: np.ndarray) -> np.ndarray:
    return 20 * np.log10(amplitude / 200)


ENCODINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # from amplitude on SSDD's scale
    "8-bit": lambda a: a.clip(0, 255).astype(np.uint8),
    "8-bit, 8 times darker": lambda a: np.ceil(a / 8).clip(0, 255).astype(np.uint8),
    "8-bit dB": lambda a: np.interp(_decibels(a), [-50, 20], [1, 255]).round().astype(np.uint8),
    "uint16": lambda a: (a * 5).clip(0, 65535).astype(np.uint16),
    "amplitude": lambda a: a / 200,
    "power": lambda a: (a / 200) ** 2,
    "dB": _decibels,
}


@dataclass
class Labelled:
    """float32 (H, W) amplitude of at least 1, and (M, 4) boxes."""

    amplitude: np.ndarray
    boxes: np.ndarray


def read_chips(dataset: Dataset) -> list[Labelled]:
    return [
        Labelled(
            read_image(record["file_name"], colour=False)[..., 0].clip(1).astype(np.float32),
            np.array([a["bbox"] for a in record["annotations"]]).reshape(-1, 4),
        )
        for record in dataset.records
    ]


def unclip(chip: Labelled, rng: np.random.Generator) -> Labelled:
    """Raise the saturated pixels of ships to 30-40 dB above the sea, as real products have them."""
    amplitude, sea = chip.amplitude.copy(), max(float(np.median(chip.amplitude)), 8)
    for x0, y0, x1, y1 in chip.boxes.astype(int):
        ship = amplitude[y0:y1, x0:x1]
        ship[ship >= 240] = sea * 10 ** (rng.uniform(30, 40, (ship >= 240).sum()) / 20)
    return Labelled(amplitude, chip.boxes)


def assemble(chips: Sequence[Labelled], width: int = 6000) -> Labelled:
    """Rows of chips on generated sea."""
    places, x, y, row = [], 0, 0, 0
    chips = sorted(chips, key=lambda chip: len(chip.amplitude))
    for chip in chips:
        high, wide = chip.amplitude.shape
        if x + wide > width:
            x, y = 0, y + row
        places.append((x, y))
        x, row = x + wide, high
    scene = draw_sea(y + row, width, 0, np.random.default_rng(0))[0].clip(1).round()
    for chip, (left, top) in zip(chips, places, strict=True):
        high, wide = chip.amplitude.shape
        scene[top : top + high, left : left + wide] = chip.amplitude
    boxes = [chip.boxes + np.tile(place, 2) for chip, place in zip(chips, places, strict=True)]
    return Labelled(scene, np.concatenate(boxes))


def write_tiled(path: Path, pixels: np.ndarray, width: int, height: int, **options: Any) -> None:
    """A GeoTIFF with 10 m pixels in the open Atlantic, filled with repeats of `pixels`."""
    options |= {"crs": "EPSG:32625", "transform": from_origin(200_000, 4_000_000, 10, 10)}
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype=pixels.dtype, **options) as file:
        for top in range(0, height, 1024):
            rows = np.arange(top, min(top + 1024, height))
            strip = np.tile(pixels[rows % len(pixels)], -(-width // pixels.shape[1]))[:, :width]
            file.write(strip, 1, window=((top, top + len(rows)), (0, width)))


def detect_all(
    detector: Detector, images: Sequence[Labelled], encoding: str = "8-bit", **options: Any
) -> tuple[Json, list[Json]]:
    """The truth and the predictions.

    Matching takes the square of an image's boxes, so a scene is scored in groups of neighbouring
    ships, and each prediction goes with the ship nearest to it.
    """
    records: list[Json] = []
    predictions = []
    for image in images:
        found = detector(ENCODINGS[encoding](image.amplitude), **options)
        middles = (image.boxes[:, :2] + image.boxes[:, 2:]) / 2
        nearest = np.linalg.norm(found.middles[:, None] - middles, axis=2).argmin(1)
        for first in range(0, len(image.boxes), GROUP):
            ships = [{"bbox": box, "category_id": 0} for box in image.boxes[first : first + GROUP]]
            predictions += as_predictions(found[nearest // GROUP == first // GROUP], len(records))
            records.append({"image_id": len(records), "annotations": ships})
    return ground_truth(Dataset("scene", records, ["ship"])), predictions
