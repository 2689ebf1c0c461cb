"""Platforms, turbines, wrecks and rocks: what is in one place on scenes of many dates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from .assigning import Sightings
from .tracks import to_space

SAME_PLACE_M = 75.0
MONTH_S = 31 * 86_400
PRESENT = 2 / 3  # It must be seen on more than this share of the passes, first to last.
SAME_PASS_S = 600


def find_fixed(
    seen: Sightings, named: np.ndarray, looks: Sequence[tuple[float, Any]]
) -> np.ndarray:
    """(M,) whether each sighting is of a fixed object.

    Ships of other lengths that take turns at one berth are not. A pass with AIS there counts
    as one on which the object was not seen.

    Args:
        named: (M,) whether it has AIS.
        looks: the time and the footprint of each scene.
    """
    fixed = np.zeros(len(seen), bool)
    if not len(seen) or np.ptp(seen.times) <= MONTH_S:
        return fixed
    points, times = to_space(seen.places), np.array([time for time, _ in looks])
    tree, footprints = KDTree(points), shapely.STRtree([shape for _, shape in looks])
    for i in np.flatnonzero(~named):
        near = np.array(tree.query_ball_point(points[i], SAME_PLACE_M))
        longer = np.maximum(seen.lengths[near], seen.lengths[i])
        near = near[~(np.abs(seen.lengths[near] - seen.lengths[i]) > np.maximum(longer / 2, 50))]
        own = seen.times[near[~named[near]]]
        if np.ptp(own) > MONTH_S:
            over = times[footprints.query(shapely.Point(seen.places[i]), "intersects")]
            between = over[(over > own.min()) & (over < own.max())]
            fixed[i] = _passes(own) > PRESENT * _passes(np.append(between, seen.times[near]))
    return fixed


def _passes(times: np.ndarray) -> int:
    return 1 + int((np.diff(np.sort(times)) > SAME_PASS_S).sum())
