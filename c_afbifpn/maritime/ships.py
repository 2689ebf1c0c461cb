"""What can be a ship: nothing on land, and nothing far longer than any hull."""

from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from ..scenes.scene import Scene
from .shoreline import Shore, look_up

if TYPE_CHECKING:
    from ..inference import Detections

LONGEST_M = 490.0
SMEAR = 2.0  # A moving ship can be drawn up to this many times as long as it is.
COARSEST_M = 100.0
# How far inland the map may put a ship at a quay, and one in a dock that it has drawn wrongly.
QUAY_KM, DOCK_KM = 0.1, 0.5
DOCK_SCORE, RIVER_SCORE = 0.6, 0.5
OPEN_WATER = 0.55  # the most relief that it has


def check_resolution(scene: Scene) -> None:
    if scene.pixel_metres is not None and (size := scene.pixel_metres.min()) > COARSEST_M:
        raise UserError(
            f"{scene.name} has pixels of {size:.0f} m, too coarse to show ships. Give a scene with "
            f"pixels of {COARSEST_M:.0f} m or less."
        )


def keep_ships(found: "Detections") -> "Detections":
    """Drops what cannot be a ship, and fills in `shore_km`."""
    if found.metres is not None:
        lengths = found.metres.max(1) if found.length_m is None else found.length_m
        found = found[np.maximum(lengths, found.metres.max(1) / 1.5) <= SMEAR * LONGEST_M]
        found.length_m = None if found.length_m is None else found.length_m.clip(max=LONGEST_M)
    if found.centres is None or found.surroundings is None:
        return found
    shore = look_up(found.centres)
    found.shore_km = np.where(shore.on_land, 0, shore.km)
    return found[afloat(shore, found.scores, *found.surroundings.T)]


def afloat(shore: Shore, scores: np.ndarray, water: np.ndarray, relief: np.ndarray) -> np.ndarray:
    """The further the map puts a place from water, the more the pixels must say for a ship.

    An islet is the one thing that the pixels cannot tell from a ship, so there the map decides.
    """
    inland = np.where(shore.on_land, shore.km, 0)
    channel = ((water >= 0.3) & (relief > 1.25)) | (water >= 0.85)
    in_dock = (inland < DOCK_KM) & (scores >= DOCK_SCORE)
    in_river = channel & (scores >= RIVER_SCORE)
    return ~shore.islet & ((inland < QUAY_KM) | (relief < OPEN_WATER) | in_dock | in_river)
