"""From a detection's pixels to its place, size and heading on the ground."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np

from ..scenes.footprints import footprint
from ..scenes.georeference import course
from ..scenes.scene import Scene
from .detections import Detections


def measure(found: Detections, scene: Scene) -> Detections:
    """Fills in what the model and the scene can tell."""
    found, place = replace(found), scene.place
    if scene.timing is not None:
        found.time = scene.timing.text()
        found.times = np.array([scene.timing.text(y) for y in found.middles[:, 1]], str)
    found.ids = identify(found, np.column_stack([found.middles.round(), found.classes]).tolist())
    if place is not None:
        found.footprint = footprint(place, scene.extent or (0, 0, found.width, found.height))
        heights = place.heights(found.middles)
        found.centres = place.locate(found.middles, heights=heights)
        found.corners = place.locate(found.box_corners, heights=heights[:, None])
        sides, found.metres = course(found.corners[:, :2], found.corners[:, 1:3])
        if place.incidence is not None:
            found.look_deg, found.incidence_deg = sides[:, 0] % 360, place.incidence(found.middles)
        if found.hulls is not None:
            ends = (found.middles + way * found.hulls / 2 for way in (-1, 1))
            bearings, found.length_m = course(*(place.locate(end, heights=heights) for end in ends))
            found.heading_deg = bearings % 180
    elif scene.pixel_metres is not None:
        found.metres = (found.boxes[:, 2:] - found.boxes[:, :2]) * scene.pixel_metres
        if found.hulls is not None:
            found.length_m = np.hypot(*(found.hulls * scene.pixel_metres).T)
    return found


def identify(found: Detections, marks: Iterable[object]) -> np.ndarray:
    """Ids from each object's mark and its scene, whatever folder that is in.

    They start with a letter, or a spreadsheet would take some for numbers.
    """
    scene = PureWindowsPath(found.image).name, found.width, found.height
    ids, seen = [], Counter[str]()
    for mark in map(ascii, marks):
        seen[mark] += 1
        digest = hashlib.sha256(ascii((scene, mark, seen[mark])).encode())
        ids.append("s" + digest.hexdigest()[:10])
    return np.array(ids, str)
