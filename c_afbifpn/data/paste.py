"""Pastes outlined ships onto a patch's open sea: a few large ones, or a crowd of small craft.

It needs pixels whose seas all have one brightness, as `speckle-1` makes them.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from .objects import Objects

SEA = 12, 52  # the greys between which a blurred patch is open water
CALM = 16  # the most greys by which it varies there
CROWDS = 0.35  # share of the pasted patches


def paste_ships(
    canvas: np.ndarray,
    present: Objects,
    draw: Callable[[Generator], tuple[np.ndarray, Objects]],
    rng: Generator,
) -> Objects:
    """Changes (H, W) `canvas`. `draw` gives an image's pixels and one of its ships."""
    smooth = cv2.blur(canvas, (7, 7))
    rough = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8)) > CALM
    taken = ((smooth < SEA[0]) | (smooth > SEA[1]) | rough).astype(np.uint8)
    for outline in present.outlines:
        cv2.fillConvexPoly(taken, outline.round().astype(np.int32), 1)
    crowd, side = rng.random() < CROWDS, len(canvas)
    centre, heading = rng.uniform(0.2, 0.8, 2) * side, rng.uniform(0, np.pi)
    typical, parts = rng.uniform(8, 26), [present]
    for _ in range(rng.integers(4, 9) if crowd else rng.integers(1, 4)):
        pixels, ship = draw(rng)
        length = np.hypot(*ship.axes[0])
        zoom = typical * rng.lognormal(0, 0.25) / length if crowd else rng.lognormal(-0.1, 0.3)
        angle = rng.normal(heading, 0.25) if crowd else rng.uniform(0, np.pi)
        angle -= np.arctan2(*ship.axes[0, ::-1])
        sprite, ship = _sprite(pixels[..., 0], ship, min(zoom, 1.4), angle)
        hull = np.zeros(sprite.shape, np.uint8)
        cv2.fillConvexPoly(hull, ship.outlines[0].round().astype(np.int32), 1)
        for _ in range(6 if crowd else 1):
            place = rng.normal(centre, 2.2 * typical) if crowd else rng.uniform(0, side, 2)
            x, y = (place - len(sprite) / 2).astype(int)
            window = np.s_[y : y + len(sprite), x : x + len(sprite)]
            fits = min(x, y) >= 0 and max(x, y) + len(sprite) <= side
            if fits and not (taken[window] & hull).any():
                np.maximum(canvas[window], sprite, out=canvas[window])
                taken[window] |= hull
                parts.append(ship.shifted(x, y))
    return Objects.join(parts)


def _sprite(
    pixels: np.ndarray, ship: Objects, zoom: float, angle: float
) -> tuple[np.ndarray, Objects]:
    """A square with the ship turned and zoomed in its middle, fading out around its outline."""
    box = ship.boxes()[0]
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
        warp(pixels, matrix, side, side), cv2.blur(mask, (3, 3)), scale=1 / 255
    ), ship


def warp(pixels: np.ndarray, matrix: np.ndarray, width: int, height: int) -> np.ndarray:
    """By a (2, 3) map of continuous coordinates, without aliasing. Outside the image is black."""
    zoom = np.sqrt(abs(np.linalg.det(matrix[:, :2])))
    by = max(int(0.85 / zoom + 0.5), 1)
    fine = matrix * by
    fine[:, 2] += fine[:, :2].sum(1) / 2 - 0.5  # OpenCV counts from the first pixel's centre.
    large = cv2.warpAffine(pixels, fine, (width * by, height * by))
    return cv2.resize(large, (width, height), interpolation=cv2.INTER_AREA)
