"""Goes back to the scene of some detections, for its pixels."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from .scaling import SPECKLE
from .scene import Scene, open_scene
from .sweep import sweep

if TYPE_CHECKING:
    from ..inference import Detections


@contextmanager
def reopen(found: "Detections") -> Iterator[Scene | None]:
    """None if the scene is gone, or another has its name. A URL in a file is never followed."""
    with ExitStack() as stack:
        scene = None
        if found.source or os.path.exists(found.image):
            source = {"source": found.image, "colour": False, "rule": SPECKLE}
            try:
                scene = stack.enter_context(open_scene(**(found.source or source)))
            except UserError:
                scene = None
        size = scene and (scene.raster.width, scene.raster.height)
        yield scene if not found.width or size == (found.width, found.height) else None


def to_pixels(scene: Scene, places: np.ndarray) -> np.ndarray:
    """(M, 2) longitudes and latitudes -> pixels."""
    assert scene.place is not None
    return scene.place.find(places, np.array([scene.raster.width, scene.raster.height]) / 2)


def has_data(scene: Scene, places: np.ndarray) -> np.ndarray:
    """Whether each of (M, 2) longitudes and latitudes is on the image, and not on its fill."""
    pixels = np.floor(to_pixels(scene, places)).astype(int)
    size = np.array([scene.raster.width, scene.raster.height])
    inside = ((pixels >= 0) & (pixels < size)).all(1)
    order = [i for i in pixels[:, 1].argsort() if inside[i]]
    windows = np.hstack([np.maximum(pixels - 2, 0), np.minimum(pixels + 3, size)])[order]
    for i, values in zip(order, sweep(scene.raster, windows.tolist()), strict=True):
        inside[i] = np.nan_to_num(values).any()
    return inside
