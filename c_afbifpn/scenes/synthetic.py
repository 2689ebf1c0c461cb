"""Generated SAR-like images with known ships, for the demo, the tests and calibration."""

import json
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image


def draw_sea(
    height: int, width: int, ships: int, rng: Generator, land: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """float32 amplitude on the scale of 8 bits but not clipped, and (M, 4) boxes.

    Args:
        ships: how many to try. One that would touch another, or the land, is left out.
        land: the share of the width, from the left, that is land.
    """
    swell = cv2.resize(
        rng.uniform(0.8, 1.25, (4, 4)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    level = (rng.uniform(14, 34) * swell).astype(np.float32)
    coast = round(land * width)
    if coast:
        texture = rng.lognormal(4.4, 0.6, (height // 6 + 1, coast // 6 + 1))
        level[:, :coast] = cv2.resize(texture, (coast, height))
    boxes = np.zeros((0, 4))
    for _ in range(ships):
        length = rng.uniform(16, min(56, (width - coast) / 2, height / 2))
        side = int(length) + 6
        x, y = rng.integers(coast, width - side), rng.integers(0, height - side)
        if ((boxes[:, :2] < [x + side, y + side]) & (boxes[:, 2:] > [x, y])).all(1).any():
            continue
        hull = np.zeros((side, side), np.uint8)
        axes = (length, max(length / rng.uniform(3, 5), 5))
        cv2.ellipse(hull, ((side / 2, side / 2), axes, rng.uniform(0, 180)), (1,), -1)
        level[y : y + side, x : x + side] += cv2.GaussianBlur(
            hull * rng.uniform(280, 520), (3, 3), 0
        )
        left, top, wide, high = cv2.boundingRect(hull)
        boxes = np.vstack([boxes, [x + left, y + top, x + left + wide, y + top + high]])
    speckle = np.sqrt(rng.standard_exponential((height, width), np.float32))  # of one look
    return level * speckle, boxes


def write_chips(folder: Path, counts: dict[str, int], height: int = 128, width: int = 128) -> None:
    """A COCO data set of 8-bit chips, with `counts` images in each split."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for i in range(count):
            amplitude, boxes = draw_sea(height, width, 4, rng, land=float(rng.choice([0, 0, 0.3])))
            name = f"{split}_{i:04}.png"
            Image.fromarray(amplitude.clip(0, 255).astype(np.uint8)).save(folder / split / name)
            images.append({"id": i, "file_name": name, "width": width, "height": height})
            annotations += [
                {"image_id": i, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
                for x0, y0, x1, y1 in boxes.tolist()
            ]
        content = {
            "images": images,
            "annotations": [{"id": i, **item} for i, item in enumerate(annotations, 1)],
            "categories": [{"id": 1, "name": "ship"}],
        }
        (folder / split / "annotations.json").write_text(json.dumps(content))
