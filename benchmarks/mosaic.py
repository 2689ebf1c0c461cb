"""Scenes put together from labelled chips, so that every ship's position is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

from c_afbifpn import Detector
from c_afbifpn.data import Dataset, read_image
from c_afbifpn.data.synthetic import draw_sea
from c_afbifpn.engine.metrics import coco_scores, ground_truth

ENCODINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # from amplitude on SSDD's scale
    "uint8": lambda a: a.clip(0, 255).astype(np.uint8),
    "uint16": lambda a: (a * 5).clip(0, 65535).astype(np.uint16),
    "amplitude": lambda a: a / 200,
    "power": lambda a: (a / 200) ** 2,
    "dB": lambda a: 20 * np.log10(np.maximum(a, 0.5) / 200),
}


@dataclass
class Labelled:
    """float32 (H, W) amplitude, and (M, 4) boxes."""

    amplitude: np.ndarray
    boxes: np.ndarray


def read_chips(dataset: Dataset) -> list[Labelled]:
    return [
        Labelled(
            read_image(record["file_name"], colour=False)[..., 0].astype(np.float32),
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


def assemble(chips: Sequence[Labelled], width: int = 6000, land: float = 0.0) -> Labelled:
    """Rows of chips on generated sea. Generated land below them takes the share `land`."""
    places, x, y, row = [], 0, 0, 0
    chips = sorted(chips, key=lambda chip: len(chip.amplitude))
    for chip in chips:
        high, wide = chip.amplitude.shape
        if x + wide > width:
            x, y = 0, y + row
        places.append((x, y))
        x, row = x + wide, high
    rng = np.random.default_rng(0)
    scene = draw_sea(y + row, width, 0, rng)[0]
    for chip, (left, top) in zip(chips, places, strict=True):
        high, wide = chip.amplitude.shape
        scene[top : top + high, left : left + wide] = chip.amplitude
    if land:
        scene = np.vstack(
            [scene, draw_sea(round(len(scene) * land / (1 - land)), width, 0, rng, 1)[0]]
        )
    boxes = [chip.boxes + np.tile(place, 2) for chip, place in zip(chips, places, strict=True)]
    return Labelled(scene, np.concatenate(boxes))


def write_tiled(path: Path, pixels: np.ndarray, width: int, height: int) -> None:
    """A GeoTIFF with 10 m pixels, filled with repeats of `pixels`."""
    place = {"crs": "EPSG:32631", "transform": from_origin(400_000, 5_000_000, 10, 10)}
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype=pixels.dtype, **place) as file:
        for top in range(0, height, 1024):
            rows = np.arange(top, min(top + 1024, height))
            strip = pixels[rows % len(pixels)][:, np.arange(width) % pixels.shape[1]]
            file.write(strip, 1, window=((top, top + len(rows)), (0, width)))


def average_precision(detector: Detector, images: Sequence[Labelled], encoding: str) -> float:
    records, predictions = [], []
    for i, image in enumerate(images):
        annotations = [{"bbox": box, "category_id": 0} for box in image.boxes]
        records.append({"image_id": i, "annotations": annotations})
        found = detector(ENCODINGS[encoding](image.amplitude))
        predictions += [
            {
                "image_id": i,
                "category_id": 0,
                "bbox": [*box[:2], *box[2:] - box[:2]],
                "score": score,
            }
            for box, score in zip(found.boxes, found.scores, strict=True)
        ]
    return coco_scores(ground_truth(Dataset("scene", records, ["ship"])), predictions)["AP"]
