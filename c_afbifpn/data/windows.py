"""Cuts scenes into the windows that training draws from, scaled and zoomed as `detect` does it."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from detectron2.config import CfgNode

from ..inference.tiling import tile_windows
from ..inference.views import choose_zoom
from ..labels.folder import Record
from ..scenes.raster import Window
from ..scenes.sweep import sweep
from .preprocess import open_record, scaled

SIDE, OVERLAP = 448, 96  # in the model's pixels
MIN_EMPTY = 24  # windows of land and sea from a scene. One with more objects gives as many more.


def in_windows(records: Sequence[Record], cfg: CfgNode, folder: Path) -> list[Record]:
    """`records`, with each scene replaced by windows, whose pixels are saved in `folder`."""
    result, names = [], (folder / f"{i}.npy" for i in count())
    for record in records:
        if "scene" not in record:
            result.append(record)
            continue
        for (pixels, annotations), path in zip(_cut(record, cfg), names, strict=False):
            np.save(path, pixels)
            size = {"height": pixels.shape[0], "width": pixels.shape[1]}
            result.append(
                {"file_name": str(path), "scaled": True, "annotations": annotations} | size
            )
    return result


def _cut(record: Record, cfg: CfgNode) -> Iterator[tuple[np.ndarray, list[dict[str, Any]]]]:
    from rasterio import Affine, features  # Training on images needs no GDAL.

    middles = np.reshape([a["bbox"] for a in record["annotations"]], (-1, 2, 2)).mean(1)
    with open_record(record, cfg) as scene:
        zoom = choose_zoom(scene.pixel_metres, cfg.INPUT.PIXEL_METRES)
        side = max(SIDE, cfg.INPUT.PATCH.SIZE) / zoom.max()
        windows = _choose(record["area"], middles, round(side), round(OVERLAP / zoom.max()))
        raws = zip(*(sweep(raster, windows) for raster in scene.rasters), strict=True)
        for window, own in zip(windows, raws, strict=True):
            pixels, origin = scaled(scene, window, own, zoom), np.array(window[:2])
            factors = pixels.shape[1::-1] / (window[2:] - origin)
            # What was not labelled becomes nodata, and so is neither object nor background.
            grid = Affine(1 / factors[0], 0, origin[0], 0, 1 / factors[1], origin[1])
            pixels = (
                pixels
                * ~features.geometry_mask([record["area"]], pixels.shape[:2], grid)[..., None]
            )
            inside = np.flatnonzero(((middles >= origin) & (middles < window[2:])).all(1))
            if pixels.any():
                yield pixels, [_moved(record["annotations"][i], origin, factors) for i in inside]


def _choose(area: Any, middles: np.ndarray, side: int, overlap: int) -> list[Window]:
    """For each object the window that it is most central in, and a draw of those with none."""
    first, last = np.floor(area.bounds[:2]).clip(0), np.floor(area.bounds[2:])
    width, height = (last - first).clip(1).astype(int).tolist()
    windows = np.array(tile_windows(width, height, side, overlap)) + np.tile(first, 2).astype(int)
    shapes = shapely.box(*windows.T)
    centres = shapely.STRtree(shapely.centroid(shapes))
    owners = np.unique(centres.nearest(shapely.points(middles)))
    others = np.setdiff1d(np.flatnonzero(shapely.intersects(area, shapes)), owners)
    drawn = np.random.default_rng(0).permutation(others)[: max(len(owners), MIN_EMPTY)]
    return [tuple(windows[i].tolist()) for i in sorted([*owners, *drawn])]


def _moved(annotation: dict[str, Any], origin: np.ndarray, factors: np.ndarray) -> dict[str, Any]:
    def move(points: Any) -> Any:
        return ((np.reshape(points, (-1, 2)) - origin) * factors).ravel().tolist()

    moved = annotation | {
        k: move(annotation[k]) for k in ("bbox", "rotated_box") if k in annotation
    }
    if isinstance(parts := moved.pop("segmentation", None), list):
        moved["segmentation"] = list(map(move, parts))
    return moved
