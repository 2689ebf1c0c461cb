"""Where each AIS ship was at a moment, how fast it went, and how well that is known.

Positions and velocities are vectors from the Earth's centre, so there is no antimeridian to mind.
"""

from dataclasses import dataclass

import numpy as np

from ..scenes.sentinel1 import EARTH_RADIUS
from .ais import Reports

FASTEST = 40.0  # m/s. Reports that ask for more are glitches, or of two ships with one MMSI.
STILL = 0.25  # m/s, under which a speed is noise
UNKNOWN_SPEED = 3.0  # m/s
# After a minute with no report, a ship's velocity has strayed by this many m/s, and by this share
# of its speed. Chosen on the validation half of `benchmarks.matching`.
DRIFT, TURNING = 0.01, 0.15


def to_space(places: np.ndarray) -> np.ndarray:
    """(N, 2) longitudes and latitudes -> (N, 3) metres."""
    return EARTH_RADIUS * np.cross(towards(places, 90), towards(places, 0))


def to_places(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def towards(places: np.ndarray, bearings: np.ndarray | float) -> np.ndarray:
    """(N, 3) level unit vectors."""
    (lon, lat), angles = np.radians(places.T), np.radians(bearings)
    east = np.stack([-np.sin(lon), np.cos(lon), 0 * lon])
    north = np.stack([-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)])
    return (east * np.sin(angles) + north * np.cos(angles)).T


def norm(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


@dataclass
class States:
    """`errors` and `speed_errors` are typical ones. `ages` are seconds to the nearest report."""

    points: np.ndarray
    velocities: np.ndarray
    errors: np.ndarray
    speed_errors: np.ndarray
    ages: np.ndarray


class Tracks:
    """One for each MMSI. `ships` has the first report of each."""

    def __init__(self, reports: Reports) -> None:
        _, self.starts, owners = np.unique(reports.mmsi, return_index=True, return_inverse=True)
        self.ends = np.append(self.starts[1:], len(reports)) - 1
        self.ships, self.times = reports[self.starts], reports.times
        self.keys = owners + 1j * self.times  # Complex numbers sort by one part, then the other.
        self.points = to_space(reports.places)
        self.velocities = towards(reports.places, reports.courses) * reports.speeds[:, None]
        self.velocities[reports.speeds < STILL] = 0
        self.doubts = np.zeros(len(reports))
        self._fill_in(np.flatnonzero(np.isnan(self.velocities[:, 0])), owners, reports.speeds)

    def __len__(self) -> int:
        return len(self.starts)

    def _fill_in(self, lacking: np.ndarray, owners: np.ndarray, speeds: np.ndarray) -> None:
        """Velocities that were not reported, from the reports on either side."""
        before = np.maximum(lacking - 1, self.starts[owners[lacking]])
        after = np.minimum(lacking + 1, self.ends[owners[lacking]])
        spans = self.times[after] - self.times[before]
        velocities = (self.points[after] - self.points[before]) / np.maximum(spans, 1)[:, None]
        known = (spans > 0) & (norm(velocities) < FASTEST)
        self.velocities[lacking] = velocities * known[:, None]
        self.doubts[lacking] = np.nan_to_num(speeds[lacking], nan=UNKNOWN_SPEED) * ~known

    def at(self, ships: np.ndarray, times: np.ndarray) -> States:
        """A curve through the reports on either side, or dead reckoning from the nearest."""
        following = np.searchsorted(self.keys, ships + 1j * times)
        a, b = (i.clip(self.starts[ships], self.ends[ships]) for i in (following - 1, following))
        since, until = times - self.times[a], self.times[b] - times
        nearest = np.where(np.abs(since) <= np.abs(until), a, b)
        elapsed = times - self.times[nearest]
        ages, velocities = np.abs(elapsed), self.velocities[nearest]
        points = self.points[nearest] + velocities * elapsed[:, None]
        pace, stale = norm(velocities), ages.copy()

        chords, spans = self.points[b] - self.points[a], since + until
        both = (a < b) & (norm(chords) < FASTEST * spans + 100)
        a, b, span = a[both], b[both], spans[both, None]
        mean, share = chords[both] / span, since[both, None] / span
        leaving, arriving = self.velocities[a] - mean, self.velocities[b] - mean
        bend = (1 - share) * leaving - share * arriving  # Hermite's cubic
        points[both] = self.points[a] + span * share * (mean + (1 - share) * bend)
        velocities[both] = mean + (1 - share) * (1 - 3 * share) * leaving
        velocities[both] += share * (3 * share - 2) * arriving
        stale[both] = (span * share * (1 - share))[:, 0]
        pace[both] = np.max([norm(v) for v in (mean, self.velocities[a], self.velocities[b])], 0)

        # The velocity is taken to wander at random, and the position is its integral.
        speed_errors = (DRIFT + TURNING * pace) * np.sqrt(stale / 60)
        errors = np.hypot(speed_errors * stale / np.sqrt(3), self.doubts[nearest] * stale)
        points *= EARTH_RADIUS / norm(points)[:, None]
        return States(points, velocities, errors, speed_errors + self.doubts[nearest], ages)
