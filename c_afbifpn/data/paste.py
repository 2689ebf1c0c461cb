"""Pastes outlined ships onto a patch's water: a few alone, a crowd of small craft, or at a quay.

It needs pixels whose seas all have one brightness, as `speckle-1` makes them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from .objects import Objects

SEA = 12, 52  # the greys between which a blurred patch is open water
CALM = 16  # the most greys by which it varies there
CROWDS, BERTHS = 0.3, 0.35  # shares of the pasted patches
DIM_SHARE, DIMMEST = 0.25, 105  # of the lone ships, and their lowest peak. Speckle's is about 85.
MAX_ZOOM = 1.4

type Draw = Callable[[Generator], tuple[np.ndarray, Objects]]  # an image and one of its ships


def paste_ships(canvas: np.ndarray, present: Objects, draw: Draw, rng: Generator) -> Objects:
    """Changes (H, W) `canvas`."""
    smooth = cv2.blur(canvas, (7, 7))
    rough = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8)) > CALM
    taken = ((smooth < SEA[0]) | (smooth > SEA[1]) | rough).astype(np.uint8)
    ships = np.zeros_like(taken)
    for outline in present.outlines:
        cv2.fillConvexPoly(ships, outline.round().astype(np.int32), 1)
    kind = rng.random()
    arrange = _crowd if kind < CROWDS else _berth if kind < CROWDS + BERTHS else _scatter
    return Objects.join([present, *arrange(_Water(canvas, taken | ships, ships), draw, rng)])


@dataclass
class _Water:
    """A square `canvas`, where it has no room, and where that is for its own ships."""

    canvas: np.ndarray
    taken: np.ndarray
    ships: np.ndarray

    def put(self, sprite: np.ndarray, ship: Objects, places: np.ndarray) -> list[Objects]:
        """Centred on the first of the (K, 2) `places` where it fits, if there is one."""
        hull, side = np.zeros(sprite.shape, np.uint8), len(sprite)
        cv2.fillConvexPoly(hull, ship.outlines[0].round().astype(np.int32), 1)
        for x, y in (places - side / 2).astype(int):
            window = np.s_[y : y + side, x : x + side]
            fits = min(x, y) >= 0 and max(x, y) + side <= len(self.canvas)
            if fits and not (self.taken[window] & hull).any():
                np.maximum(self.canvas[window], sprite, out=self.canvas[window])
                self.taken[window] |= hull
                return [ship.shifted(x, y)]
        return []


def _scatter(water: _Water, draw: Draw, rng: Generator) -> Iterator[Objects]:
    for _ in range(rng.integers(1, 4)):
        sprite, ship = _sprite(*draw(rng), rng.lognormal(-0.2, 0.4), rng.uniform(0, np.pi))
        if rng.random() < DIM_SHARE and (peak := int(sprite.max())) > DIMMEST:
            sprite = cv2.convertScaleAbs(sprite, alpha=rng.uniform(DIMMEST / peak, 1))
        yield from water.put(sprite, ship, rng.uniform(0, len(water.canvas), (2, 2)))


def _crowd(water: _Water, draw: Draw, rng: Generator) -> Iterator[Objects]:
    centre, heading = rng.uniform(0.2, 0.8, 2) * len(water.canvas), rng.uniform(0, np.pi)
    typical = rng.uniform(8, 26)
    for _ in range(rng.integers(4, 9)):
        pixels, ship = draw(rng)
        zoom = typical * rng.lognormal(0, 0.25) / np.hypot(*ship.axes[0])
        sprite, ship = _sprite(pixels, ship, zoom, rng.normal(heading, 0.25))
        yield from water.put(sprite, ship, rng.normal(centre, 2.2 * typical, (6, 2)))


def _berth(water: _Water, draw: Draw, rng: Generator) -> Iterator[Objects]:
    """One to three ships side by side, along the edge of land or of another ship."""
    solid = cv2.morphologyEx(water.taken * (water.canvas > 0), cv2.MORPH_OPEN, _disc(13))
    slopes = [
        cv2.Sobel(cv2.blur(solid * np.float32(1), (17, 17)), -1, *d) for d in ((1, 0), (0, 1))
    ]
    edge = np.argwhere((cv2.dilate(solid, _disc(3)) > water.taken) & (cv2.magnitude(*slopes) > 0.3))
    if not len(edge):
        return
    # `taken` keeps a margin around all that is bright, where a moored ship lies.
    water.taken = cv2.erode(water.taken, _disc(9)) | water.ships
    y, x = edge[rng.integers(len(edge))]
    seaward = np.arctan2(-slopes[1][y, x], -slopes[0][y, x])
    step, typical = np.array([np.cos(seaward), np.sin(seaward)]), rng.lognormal(3.4, 0.45)
    for _ in range(rng.integers(1, 4)):
        pixels, ship = draw(rng)
        zoom = typical * rng.lognormal(0, 0.15) / np.hypot(*ship.axes[0])
        sprite, ship = _sprite(pixels, ship, zoom, rng.normal(seaward + np.pi / 2, 0.06))
        yield from water.put(
            sprite, ship, [x, y] + np.arange(-2, 1.2 * typical, 1.5)[:, None] * step
        )


def _disc(side: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _sprite(
    pixels: np.ndarray, ship: Objects, zoom: float, heading: float
) -> tuple[np.ndarray, Objects]:
    """A square with the ship turned and zoomed in its middle, fading out around its outline."""
    box, zoom = ship.boxes()[0], min(zoom, MAX_ZOOM)
    angle = heading - np.arctan2(*ship.axes[0, ::-1])
    side = int(zoom * np.hypot(*box[2:] - box[:2])) + 14
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]])
    matrix = np.column_stack([linear, side / 2 - linear @ (box[:2] + box[2:]) / 2])
    ship = replace(ship.moved(matrix), pasted=np.ones(1, bool))
    mask = np.zeros((side, side), np.uint8)
    outline = ship.outlines[0].round().astype(np.int32)
    cv2.fillConvexPoly(mask, outline, 255)
    cv2.polylines(mask, [outline], True, 255, 3)
    return cv2.multiply(
        warp(pixels[..., 0], matrix, side, side), cv2.blur(mask, (3, 3)), scale=1 / 255
    ), ship


def warp(pixels: np.ndarray, matrix: np.ndarray, width: int, height: int) -> np.ndarray:
    """By a (2, 3) map of continuous coordinates, without aliasing. Outside the image is black."""
    zoom = np.sqrt(abs(np.linalg.det(matrix[:, :2])))
    by = max(int(0.85 / zoom + 0.5), 1)
    fine = matrix * by
    fine[:, 2] += fine[:, :2].sum(1) / 2 - 0.5  # OpenCV counts from the first pixel's centre.
    large = cv2.warpAffine(pixels, fine, (width * by, height * by))
    return cv2.resize(large, (width, height), interpolation=cv2.INTER_AREA)
