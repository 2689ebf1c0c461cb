"""Detects tile by tile, and reports each object once and whole.

A box at a tile's inner edge is a fragment. If it is short, the neighbouring tile sees the object
whole, and it is dropped. If not, it gets a second look from a tile centred on it. Boxes of
different tiles are then paired one to one, so ships that lie side by side stay apart.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..scenes.raster import Window
from .detections import Detections

EDGE = 6  # A box this close to an inner edge may be cut.
FULL_CONTEXT = 32  # A box this far from an inner edge is as good as one in the middle.
SECOND_LOOK_SCORE = 0.15


def tile_windows(width: int, height: int, tile: int, overlap: int) -> list[Window]:
    """The fewest windows, in reading order, all of the least size that covers the scene."""

    def spans(side: int) -> list[tuple[int, int]]:
        count = max(-(-(side - overlap) // (tile - overlap)), 1)
        size = -(-(side + (count - 1) * overlap) // count)
        return [
            (start := min(i * (size - overlap), side - size), start + size) for i in range(count)
        ]

    return [(x0, y0, x1, y1) for y0, y1 in spans(height) for x0, x1 in spans(width)]


def detect_in_tiles(
    detect: Callable[[Sequence[Window]], Iterable[Detections]],
    width: int,
    height: int,
    tile: int,
    overlap: int,
) -> Detections:
    """`detect` gives the boxes of each window, in the scene's coordinates."""
    size = np.array([width, height])
    windows = tile_windows(width, height, tile, overlap)
    kept, fragments = [], []
    for window, found in zip(windows, detect(windows), strict=True):
        if not len(found):
            continue
        boxes, margins = found.boxes, _margins(found.boxes, window, size)
        cut = margins < EDGE
        short = margins + np.tile(boxes[:, 2:] - boxes[:, :2], 2) <= overlap - 2 * EDGE
        kept.append((window, found[~cut.any(1)]))
        long = cut.any(1) & ~(cut & short).any(1)
        fragments += list(boxes[long & (found.scores >= SECOND_LOOK_SCORE)])
    looks = _second_looks(fragments, size, np.minimum(size, tile))
    for (window, wanted), found in zip(looks.items(), detect(list(looks)), strict=True):
        shared = _intersection(found.boxes[:, None], np.array(wanted))
        kept.append((window, found[(shared > 0.5 * _area(np.array(wanted))).any(1)]))
    return _merge(kept, size)


def _margins(boxes: np.ndarray, window: Window, size: np.ndarray) -> np.ndarray:
    """(M, 4) distances to the window's four edges. The scene's own edges cut nothing."""
    margins = (boxes - window) * [1, 1, -1, -1]
    return np.where(np.equal(window, [0, 0, *size]), np.inf, margins)


def _second_looks(
    fragments: list[np.ndarray], size: np.ndarray, tile: np.ndarray
) -> dict[Window, list[np.ndarray]]:
    """Windows, snapped to a grid so that neighbours share one, and each one's fragments."""
    looks: dict[Window, list[np.ndarray]] = {}
    step = np.maximum(tile // 4, 1)
    for box in fragments:
        start = np.rint(((box[:2] + box[2:]) / 2 - tile / 2) / step) * step
        x, y = np.clip(start, 0, size - tile).astype(int).tolist()
        looks.setdefault((x, y, x + int(tile[0]), y + int(tile[1])), []).append(box)
    return dict(sorted(looks.items(), key=lambda look: look[0][1::-1]))  # in reading order


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def _intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    return sides.clip(0).prod(-1)


def _merge(kept: list[tuple[Window, Detections]], size: np.ndarray) -> Detections:
    """Group the views of one object, at most one from each tile, and keep the best of each."""
    everything = Detections.join([found for _, found in kept])
    if len(kept) < 2:
        return everything
    import shapely  # Only here, because it slows the start of every command.

    boxes, scores, classes = everything.boxes, everything.scores, everything.classes
    tiles = np.repeat(np.arange(len(kept)), [len(found) for _, found in kept])
    context = np.concatenate([_margins(found.boxes, window, size).min(1) for window, found in kept])
    shapes = shapely.box(*boxes.T)
    a, b = shapely.STRtree(shapes).query(shapes)
    candidate = (tiles[a] < tiles[b]) & (classes[a] == classes[b])
    a, b = a[candidate], b[candidate]
    shared, areas = _intersection(boxes[a], boxes[b]), _area(boxes)
    iou = shared / (areas[a] + areas[b] - shared)
    same = np.flatnonzero((iou > 0.3) | (shared > 0.7 * np.minimum(areas[a], areas[b])))
    # Confident pairs go first, or a weak stray box could part two views of one ship.
    strength = iou * np.sqrt(scores[a] * scores[b])
    groups = [[i] for i in range(len(boxes))]
    for pair in same[np.argsort(-strength[same], kind="stable")]:
        first, second = groups[a[pair]], groups[b[pair]]
        if not set(tiles[first]) & set(tiles[second]):
            first += second
            for member in second:
                groups[member] = first
    quality = scores * (1 + np.clip(context / FULL_CONTEXT, 0, 1))
    return everything[sorted({max(group, key=lambda i: quality[i]) for group in groups})]
