"""OpenSARShip chips, listed in a `ships.csv` that gives the two ends of each chip's middle ship."""

import re
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..scenes.opening import open_gdal
from .files import WHOLE, Box, Files, LabelledImage, Labels, Split, read_head
from .table import Row, number, read_table

PIXEL_METRES = 10.0
BLUR = 1.0  # pixels that the radar adds to each side of a hull


def read(root: Path, files: Files) -> Labels:
    """One image for each polarisation of each chip. Ships away from the middle are unlabelled."""
    labels, table = Labels("OpenSARShip"), files.find(root, "ships.csv")
    if table is None or not re.search(rb"(?i)head.x", read_head(table)):
        return labels
    split = labels.splits[WHOLE] = Split()
    with split.reading(table, "as OpenSARShip's table"):
        for row in {str(row): row for row in read_table(table, ["chip"]) or ()}.values():
            if (chip := files.find(root, row["chip"])) is None:
                raise UserError(f"{table} lists the chip {row['chip']}, which is missing. Add it.")
            with open_gdal(chip) as dataset:
                bands = [name or str(i) for i, name in enumerate(dataset.descriptions, 1)]
            name = chip.relative_to(root).as_posix()
            split.images += [
                LabelledImage(chip, f"{name}:{polarisation}", [_ship(row)], band=band)
                for band, polarisation in enumerate(bands, 1)
            ]
    return labels


def _ship(row: Row) -> Box:
    """The outline is a hull with pointed ends, through the two that the makers drew."""
    head, tail = (np.array([number(row[f"{end}_{a}"]) for a in "xy"]) for end in ("head", "tail"))
    drawn = float(np.linalg.norm(head - tail))
    along = (head - tail) / drawn
    length = number(row.get("length_m") or row["drawn_length_m"]) / PIXEL_METRES
    beam = number(row["beam_m"]) / PIXEL_METRES if "beam_m" in row else length / 6
    end, side = drawn / 2 + BLUR, beam / 2 + 1.5 * BLUR
    shoulder = max(end - side, 0.1)
    half = np.array([[shoulder, side], [end, side / 2], [end, -side / 2], [shoulder, -side]])
    outline = (head + tail) / 2 + np.vstack([half, -half]) @ [along, [-along[1], along[0]]]
    corners = [*outline.min(0).tolist(), *outline.max(0).tolist()]
    hull = (along * length).tolist()
    return Box("ship", corners, segmentation=[outline.ravel().tolist()], hull=hull, derived=True)
