"""OpenSARShip chips, listed in a `ships.csv` that gives the two ends of each chip's middle ship."""

import csv
from pathlib import Path

import numpy as np

from ..scenes.opening import open_gdal
from .files import Box, LabelledImage, Split, finite, read_lines

PIXEL_METRES = 10.0
BLUR = 1.0  # pixels that the radar adds to each side of a hull


def read(root: Path) -> Split:
    """One image for each polarisation of each chip. Ships away from the middle are unlabelled."""
    split, table = Split(), root / "ships.csv"
    with split.reading(table, "as OpenSARShip's table"):
        for row in csv.DictReader(read_lines(table)):
            with open_gdal(root / row["chip"]) as dataset:
                bands = [name or str(i) for i, name in enumerate(dataset.descriptions, 1)]
            split.images += [
                LabelledImage(root / row["chip"], f"{row['chip']}:{name}", [_ship(row)], band=band)
                for band, name in enumerate(bands, 1)
            ]
    return split


def _ship(row: dict[str, str]) -> Box:
    """The outline is a hull with pointed ends, through the two that the makers drew."""
    head, tail = (np.array([finite(row[f"{end}_{a}"]) for a in "xy"]) for end in ("head", "tail"))
    drawn = float(np.linalg.norm(head - tail))
    along = (head - tail) / drawn
    length = finite(row["length_m"] or row["drawn_length_m"]) / PIXEL_METRES
    beam = finite(row["beam_m"]) / PIXEL_METRES if row["beam_m"] else length / 6
    end, side = drawn / 2 + BLUR, beam / 2 + 1.5 * BLUR
    shoulder = max(end - side, 0.1)
    half = np.array([[shoulder, side], [end, side / 2], [end, -side / 2], [shoulder, -side]])
    outline = (head + tail) / 2 + np.vstack([half, -half]) @ [along, [-along[1], along[0]]]
    corners = [*outline.min(0).tolist(), *outline.max(0).tolist()]
    hull = (along * length).tolist()
    return Box("ship", corners, segmentation=[outline.ravel().tolist()], hull=hull, derived=True)
