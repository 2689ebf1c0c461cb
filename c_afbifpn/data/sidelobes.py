"""The cross of sidelobes that a strong reflector throws, on pixels scaled by `speckle-1`."""

import cv2
import numpy as np
from numpy.random import Generator

from ..scenes.speckle_rule import to_grey
from .objects import Objects

LENGTHS = 9, 60  # pixels, of the ships that get one


def add_sidelobes(canvas: np.ndarray, objects: Objects, rng: Generator) -> None:
    """Changes (H, W) `canvas`: one ship becomes very bright, and its label stays as it is."""
    lengths = np.hypot(*objects.axes.T)
    if not len(suitable := np.flatnonzero((lengths > LENGTHS[0]) & (lengths < LENGTHS[1]))):
        return
    ship = objects[rng.choice(suitable, 1)]
    hull = np.zeros_like(canvas)
    cv2.fillConvexPoly(hull, (ship.outlines[0] - 0.5).round().astype(np.int32), 255)
    bright = cv2.multiply(canvas, cv2.blur(hull, (3, 3)), scale=rng.uniform(1.5, 3) / 255)
    x, y = ship.outlines[0].mean(0) + ship.axes[0] * rng.uniform(-0.3, 0.3)
    dy, dx = np.indices(canvas.shape, np.float32) - np.array([[[y - 0.5]], [[x - 0.5]]], np.float32)
    angle = rng.uniform(-0.3, 0.3) * (rng.random() < 0.6)  # A map's north is not the track's.
    width, slope = (
        rng.uniform(0.8, 1.2) * np.clip(np.hypot(*ship.axes[0]) / 14, 1, 2.5),
        rng.uniform(2, 3),
    )
    contrast = rng.standard_normal(canvas.shape, np.float32) * np.float32(0.25)
    contrast = cv2.blur(contrast, (2, 2)) + np.float32(slope * rng.uniform(3, 6.2))
    # Along each axis the amplitude falls as one over the distance, and it ripples.
    for turn in (angle, angle + np.pi / 2):
        away = np.abs(dx * np.float32(np.cos(turn)) + dy * np.float32(np.sin(turn)))
        ripple = rng.uniform(0, 1) * np.sin(away * (rng.uniform(1, 1.6) / width)) ** 2
        contrast -= slope * rng.uniform(0.9, 1.25) * np.log1p(away / width) + ripple
    rays = to_grey(contrast).astype(np.uint8) * (canvas > 0)
    np.maximum(canvas, np.maximum(bright, rays), out=canvas)
