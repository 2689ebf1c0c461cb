"""Where the AIS data would have held a ship's reports, had it sent any."""

import numpy as np
import shapely
from scipy.spatial import KDTree

from .ais import Reports
from .assigning import Sightings
from .tracks import norm, to_space, towards

RECENT_S = 600
REACH_M = 25_000.0  # A receiver that hears one ship is taken to hear another this far from it.
AROUND_M = 2 * REACH_M


def covered(seen: Sightings, reports: Reports) -> np.ndarray:
    """Whether a ship near each sighting was heard at about its time, and it lies among the heard.

    Files are often cut to a box, and reception ends somewhere offshore. The more ships are heard
    around a place, the closer their outline comes to that edge, and the less margin it gets.
    """
    result = np.zeros(len(seen), bool)
    if not len(reports):
        return result
    points = to_space(reports.places)
    cells = np.column_stack([reports.mmsi, points // 500, reports.times // RECENT_S])
    tree = KDTree(points)
    thinned = np.zeros(len(reports), bool)
    thinned[np.unique(cells, axis=0, return_index=True)[1]] = True
    axes = np.stack([towards(seen.places, 90), towards(seen.places, 0)], axis=2)
    for i, point in enumerate(to_space(seen.places)):
        near = np.array(tree.query_ball_point(point, AROUND_M), int)
        recent = near[np.abs(reports.times[near] - seen.times[i]) <= RECENT_S]
        if (norm(points[recent] - point) <= REACH_M).any():
            near = near[thinned[near]]
            offsets = (points[near] - point) @ axes[i]
            outline = shapely.linestrings(np.vstack([offsets, offsets[:1]])).convex_hull
            margin = REACH_M / np.sqrt(len(np.unique(reports.mmsi[near])))
            result[i] = outline.distance(shapely.Point(0, 0)) <= margin
    return result
