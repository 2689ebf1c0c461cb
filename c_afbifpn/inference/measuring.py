"""From a detection's pixels to its place, size and heading on the ground."""

from dataclasses import replace

import numpy as np

from ..scenes.georeference import course
from ..scenes.scene import Scene
from .detections import Detections


def measure(found: Detections, scene: Scene) -> Detections:
    """Fills in what the model and the scene can tell."""
    found, place = replace(found), scene.place
    if scene.timing is not None:
        found.time = scene.timing.text()
        found.times = np.array([scene.timing.text(y) for y in found.middles[:, 1]], str)
    if place is not None:
        heights = place.heights(found.middles)
        corners = found.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        found.centres = place.locate(found.middles, heights=heights)
        found.corners = place.locate(corners, heights=heights[:, None])
        found.metres = course(found.corners[:, :2], found.corners[:, 1:3])[1]
        if found.hulls is not None:
            ends = (found.middles + way * found.hulls / 2 for way in (-1, 1))
            bearings, found.length_m = course(*(place.locate(end, heights=heights) for end in ends))
            found.heading_deg = bearings % 180
    elif scene.pixel_metres is not None:
        found.metres = (found.boxes[:, 2:] - found.boxes[:, :2]) * scene.pixel_metres
        if found.hulls is not None:
            found.length_m = np.hypot(*(found.hulls * scene.pixel_metres).T)
    return found
