"""The height of the water under a ship, which moves its place in a radar's own geometry."""

import numpy as np

from ..scenes.georeference import Georeference, Mapping
from .shoreline import look_up

TIDAL_KM = 2.0  # Ports and estuaries that the map lacks lie at the height of the sea.


def water_heights(place: Georeference) -> Mapping:
    """The sea and each lake lie as high as the lower control points in them.

    With none there, the sea lies at 0, and inland water as high as the lowest point near it.
    """
    grid, heights = place.terrain[:, :2], place.terrain[:, 2]
    ground = look_up(place.locate(grid, heights=heights), measure=False)
    wet = {
        body: np.quantile(heights[ground.body == body], 0.25)
        for body in set(ground.body[~ground.on_land])
    }
    sea = wet.get(-1, 0.0)

    def at(pixels: np.ndarray) -> np.ndarray:
        lowest = place.lowest_ground(pixels)
        at_sea = place.locate(pixels, heights=sea)
        if_inland = look_up(place.locate(pixels, heights=lowest), measure=False)
        inland = [
            wet.get(body, low) if body >= 0 else low
            for body, low in zip(if_inland.body, lowest, strict=True)
        ]
        reach = TIDAL_KM / 111 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
        around = (at_sea[:, None] + reach).reshape(-1, 2)
        tidal = (look_up(around, measure=False).level == 0).reshape(-1, len(reach)).any(1)
        return np.where(tidal, sea, inland)

    return at
