"""Where the AIS data would have held a ship's reports, had it sent any."""

import numpy as np
import shapely
from scipy.spatial import KDTree

from .ais import Reports
from .assigning import Sightings
from .tracks import to_space, towards

RECENT_S = 600
REACH_M = 25_000.0  # A receiver that hears one ship is taken to hear another this far from it.
AROUND_M = 2 * REACH_M


def covered(seen: Sightings, reports: Reports) -> np.ndarray:
    """Whether a ship near each sighting was heard at about its time, and it lies among the heard.

    Files are often cut to a box, and reception ends somewhere offshore. The more ships are heard
    around a place, the closer their outline comes to that edge, and the less margin it gets.
    """
    points, own = to_space(reports.places), to_space(seen.places)
    result, moments = np.zeros(len(seen), bool), seen.times.round()
    for moment in np.unique(moments):
        recent = KDTree(points[np.abs(reports.times - moment) <= RECENT_S])
        result[moments == moment] = recent.query(own[moments == moment])[0] <= REACH_M
    _, few = np.unique(np.column_stack([reports.mmsi, points // 1000]), True, axis=0)
    points, ships, tree = points[few], reports.mmsi[few], KDTree(points[few])
    axes = np.stack([towards(seen.places, 90), towards(seen.places, 0)], axis=2)
    for i in np.flatnonzero(result):
        near = tree.query_ball_point(own[i], AROUND_M)
        offsets = (points[near] - own[i]) @ axes[i]
        outline = shapely.linestrings(np.vstack([offsets, offsets[:1]])).convex_hull
        result[i] = outline.distance(shapely.Point(0, 0)) <= REACH_M / len(set(ships[near])) ** 0.5
    return result
