"""Finds the parts of a tile that hold anything brighter than speckle. Most of a scene has none."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..scenes.raster import Window
from ..scenes.speckle_rule import SPREAD, Background, SpeckleScaling

# The least contrast of a mean of n x n pixels. All but about one in 200 of the ships in the
# training sets reach it.
CONTRAST = {2: 1.9, 4: 1.25}
ABOVE_NEIGHBOURS = 0.85  # It must also stand this far above the peaks around it,
ANYWHERE = 0.75  # unless it is this much brighter still.
CELL = 16  # pixels
MARGIN = 48  # of the model's pixels, around what is bright
NEIGHBOURHOOD = 112  # of the same, to each side
SIDES = (192, 384, 640)  # of a part. Each new shape takes an engine time to prepare for.
WORTHWHILE = 0.7  # Parts that add up to more of a tile than this give way to the whole.


def screen(
    bands: Sequence[tuple[np.ndarray, SpeckleScaling, Background]], zoom: float
) -> list[tuple[Window, Window]]:
    """Windows of the bands' (H, W) pixels to search, each with the part that it answers for."""
    height, width = bands[0][0].shape
    bright = np.max([_bright_cells(*band, zoom) for band in bands], axis=0)
    reach = 2 * int(np.ceil(MARGIN / zoom / CELL)) + 1
    owned = _apart(cv2.dilate(bright, np.ones((reach, reach), np.uint8))) * CELL
    size, sides = np.array([width, height]), np.rint([*np.divide(SIDES, zoom), np.inf])
    extents = np.minimum(sides[sides.searchsorted(owned[:, 2:] - owned[:, :2])], size).astype(int)
    if extents.prod(1).sum() > WORTHWHILE * size.prod():
        return [((0, 0, width, height),) * 2]
    starts = np.clip((owned[:, :2] + owned[:, 2:] - extents) // 2, 0, size - extents)
    windows = np.hstack([starts, starts + extents])
    return list(zip(map(tuple, windows.tolist()), map(tuple, owned.tolist()), strict=True))


def _bright_cells(
    pixels: np.ndarray, scaling: SpeckleScaling, sea: Background, zoom: float
) -> np.ndarray:
    n = 2 if zoom > 1.5 else 4
    height, width = pixels.shape
    if height % CELL or width % CELL:
        pixels = np.pad(pixels, ((0, -height % CELL), (0, -width % CELL)), "edge")
    means = pixels
    for _ in range(n // 2):  # Halving has a fast path of its own.
        means = cv2.resize(means, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    step = CELL // n
    peaks = np.fmax.reduce(means.reshape(-1, step, means.shape[1]), axis=1)
    peaks = np.fmax.reduce(np.ascontiguousarray(peaks.T).reshape(-1, step, len(peaks)), axis=1).T
    level, spread = (sea.at(grid, 0, 0, peaks.shape, CELL) for grid in (sea.level, sea.spread))
    contrast = np.fmax((scaling.logarithm(peaks) - level) * (SPREAD / spread), 0)
    # Wind, and speckle with a coarse grain, lift the peaks of many cells together.
    reach = 2 * min(round(NEIGHBOURHOOD / zoom / CELL), 100) + 1
    usual = cv2.medianBlur(cv2.convertScaleAbs(contrast, alpha=50), reach) / 50
    standing = contrast - usual > ABOVE_NEIGHBOURS
    least = CONTRAST[n]
    return ((contrast > least + ANYWHERE) | ((contrast > least) & standing)).astype(np.uint8)


def _apart(cells: np.ndarray) -> np.ndarray:
    """(K, 4) boxes around the set cells, none of which touches another."""
    while True:
        x, y, width, height, area = cv2.connectedComponentsWithStats(cells)[2][1:].T
        boxes = np.column_stack([x, y, x + width, y + height])
        if (area == width * height).all():
            return boxes
        for x0, y0, x1, y1 in boxes:
            cells[y0:y1, x0:x1] = 1
