"""From a tile of a file's pixels to what an engine sees of it, and from its answers back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from ..maritime.surroundings import surroundings
from ..scenes.raster import Window
from ..scenes.scene import Scene
from ..scenes.speckle_rule import SpeckleScaling
from .detections import Detections
from .screening import screen

MAX_ZOOM = 4.0
INSIDE = 1.25  # A pixel size outside the model's range is brought this far inside it.


@dataclass
class View:
    """uint8 `pixels` that show `window` of the scene, and answer for its part `owned`.

    Attributes:
        brightest_water: under `speckle-1`, its contrast at (M, 2) points of the scene.
    """

    pixels: np.ndarray
    window: np.ndarray
    owned: np.ndarray
    brightest_water: Callable[[np.ndarray], np.ndarray] | None = None

    def place(self, found: Detections, with_surroundings: bool = False) -> Detections:
        """In the scene's pixels, without boxes that another view owns or whose middle is nodata."""
        if not len(found):
            return found
        boxes = found.boxes
        third = (boxes[:, 2:] - boxes[:, :2]) / 3
        cores = np.hstack([np.floor(boxes[:, :2] + third), np.ceil(boxes[:, 2:] - third)])
        real = [self.pixels[y0:y1, x0:x1].any() for x0, y0, x1, y1 in cores.astype(int)]
        factors = (self.window[2:] - self.window[:2]) / self.pixels.shape[1::-1]
        found = found.moved(factors, self.window[:2])
        if with_surroundings and self.brightest_water:
            limits = self.brightest_water(found.middles)
            found.surroundings = surroundings(self.pixels[..., 0], boxes, limits)
        elif with_surroundings:
            grey = SpeckleScaling("8-bit").apply(self.pixels)
            found.surroundings = surroundings(grey[..., 0], boxes)
        inside = (found.middles >= self.owned[:2]) & (found.middles < self.owned[2:])
        return found[inside.all(1) & np.array(real)]


def choose_zoom(metres: np.ndarray | None, known: tuple[float, ...]) -> np.ndarray:
    """The factors on x and y that make pixels of (2,) `metres` square, and of a `known` size."""
    if metres is None or not known:
        return np.ones(2)
    finest, coarsest = known
    target = metres.min()
    if not finest <= target <= coarsest:
        target = np.clip(target, min(finest * INSIDE, coarsest), max(coarsest / INSIDE, finest))
    zoom = np.minimum(metres / target, MAX_ZOOM)
    return np.ones(2) if np.abs(np.log(zoom)).max() < np.log(INSIDE) else zoom


def views_of(
    scene: Scene, window: Window, raws: Sequence[np.ndarray], zoom: np.ndarray, screened: bool
) -> list[View]:
    """`raws` are `window` as read from each raster. `screened` leaves out the empty sea."""
    origin, whole = np.tile(window[:2], 2), (0, 0, raws[0].shape[1], raws[0].shape[0])
    bands, parts = [], []
    for raster, scaling, raw in zip(scene.rasters, scene.scalings, raws, strict=True):
        raw = raster.without_white_fill(raw)
        if not isinstance(scaling, SpeckleScaling):
            parts.append((scaling.apply(raw), whole, whole))
        elif sea := scaling.background(plane := scaling.without_fill(raw[..., 0]), zoom.min()):
            bands.append((plane, scaling, sea))
    places = screen(bands, zoom.min()) if bands and screened else [(whole, whole)] * bool(bands)
    for (x0, y0, x1, y1), owned in places:
        greys = [scaling.grey(plane[y0:y1, x0:x1], sea, x0, y0) for plane, scaling, sea in bands]
        # A ship may stand out in either polarisation.
        parts.append((reduce(np.maximum, greys)[..., None], (x0, y0, x1, y1), owned))

    def brightest_water(points: np.ndarray) -> np.ndarray:
        _, scaling, sea = bands[0]
        return scaling.brightest_water(sea, points - origin[:2])

    water = brightest_water if bands else None
    return [
        View(_zoomed(pixels, zoom), origin + place, origin + owned, water)
        for pixels, place, owned in parts
        if pixels.any()
    ]


def _zoomed(pixels: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    if (zoom == 1).all():
        return pixels
    size = np.maximum(np.rint(pixels.shape[1::-1] * zoom), 1).astype(int).tolist()
    method = cv2.INTER_AREA if zoom.max() <= 1 else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=method)[..., None]
