"""The geometry of a Sentinel-1 GRD, from its annotation file or from what its swaths share."""

from dataclasses import dataclass
from datetime import datetime
from xml.etree import ElementTree

import numpy as np
from numpy.polynomial import Polynomial, polynomial

from .georeference import WGS84, Georeference, course, from_control_points

EARTH_RADIUS, ALTITUDE = 6_371_000.0, 705_000.0
ORBIT, SPEED, INCLINATION = EARTH_RADIUS + ALTITUDE, 7_590.0, 98.18
# The incidence at the near edge, by the swath's width in km: IW, then EW.
NEAR_INCIDENCE = {(235, 275): 30.6, (385, 435): 19.3}
_AXES = np.array([6_378_137.0, 6_378_137.0, 6_356_752.314245])
_GRID_FIELDS = ("pixel", "line", "longitude", "latitude", "height", "incidenceAngle")


class Annotation:
    """Raises `ValueError`, `TypeError` or `SyntaxError` for a file that is no annotation."""

    def __init__(self, content: bytes) -> None:
        self.tree = ElementTree.fromstring(content)
        points = self.tree.findall(".//geolocationGridPoint")
        self.grid = np.array([[_number(p, key) for key in _GRID_FIELDS] for p in points]).reshape(
            -1, 6
        )
        self.size = np.array(
            [_number(self.tree, f".//numberOf{key}") for key in ("Samples", "Lines")]
        )
        self.slant = self.tree.findtext(".//productType") == "SLC"
        first = self.tree.findtext(".//productFirstLineUtcTime") or self.tree.findtext(
            ".//geolocationGridPoint/azimuthTime"
        )
        self.start = datetime.fromisoformat(first or "")
        self.line_seconds = float(self.tree.findtext(".//azimuthTimeInterval") or 0)
        if not self.line_seconds:
            times = [self._seconds(point, "azimuthTime") for point in points]
            self.line_seconds = float(np.polyfit(self.grid[:, 1], times, 1)[0])

    def _seconds(self, element: ElementTree.Element, tag: str) -> float:
        return (datetime.fromisoformat(element.findtext(tag) or "") - self.start).total_seconds()

    def georeference(self, width: int, height: int) -> Georeference | None:
        """For an image of the whole product, at its own size or resampled."""
        factors = self.size / [width, height]
        pixels = (
            self.grid[:, :2] + 0.5
        ) / factors  # The grid counts from the first pixel's centre.
        rough = from_control_points(pixels, self.grid[:, 2:4], WGS84, *self.grid[:, 4:].T)
        orbit, steps = (
            self.tree.findall(".//orbit"),
            self.tree.findall(".//coordinateConversionList/*"),
        )
        if rough is None or len(orbit) < 6 or len(steps) < 2:
            return rough
        solver = _RangeDoppler(
            np.array([self._seconds(state, "time") for state in orbit]),
            np.array([[_number(state, f"position/{axis}") for axis in "xyz"] for state in orbit]),
            np.array([self._seconds(step, "azimuthTime") for step in steps]),
            np.array([(step.findtext("grsrCoefficients") or "").split() for step in steps], float),
        )
        spacing = _number(self.tree, ".//rangePixelSpacing")

        def to_map(at: np.ndarray, heights: np.ndarray) -> np.ndarray:
            sample, line = (at * factors - 0.5).T
            guess = rough.locate(at, heights=heights)
            return solver.solve(line * self.line_seconds, sample * spacing, heights, guess)

        terrain = np.column_stack([pixels, self.grid[:, 4]])
        return Georeference(WGS84, to_map, terrain, incidence=rough.incidence)


@dataclass
class _RangeDoppler:
    """A point lies at its slant range from the satellite, square to the orbit, at a given height.

    The grid alone is not enough: the step from ground range to slant range follows the mean height
    of the terrain, and changes each second, between the grid's rows.
    """

    orbit_times: np.ndarray
    positions: np.ndarray
    step_times: np.ndarray
    steps: np.ndarray

    def solve(
        self, times: np.ndarray, ground_ranges: np.ndarray, heights: np.ndarray, guess: np.ndarray
    ) -> np.ndarray:
        """(M,) seconds, metres and metres, and (M, 2) longitudes and latitudes near the answers."""
        track = [Polynomial.fit(self.orbit_times, axis, 5) for axis in self.positions.T]
        satellite, velocity = (
            np.column_stack([axis.deriv(n)(times) for axis in track]) for n in (0, 1)
        )
        steps = np.array([np.interp(times, self.step_times, term) for term in self.steps.T])
        ranges, axes = (
            polynomial.polyval(ground_ranges, steps, tensor=False),
            _AXES + heights[:, None],
        )
        lon, lat = np.radians(guess).T
        up = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        point = axes**2 * up / np.linalg.norm(axes * up, axis=1, keepdims=True)
        for _ in range(3):  # Newton's method
            look = point - satellite
            errors = [
                (look * velocity).sum(1),
                (look**2).sum(1) - ranges**2,
                ((point / axes) ** 2).sum(1) - 1,
            ]
            slopes = np.stack([velocity, 2 * look, 2 * point / axes**2], axis=1)
            point = point - np.linalg.solve(slopes, np.column_stack(errors)[..., None])[..., 0]
        x, y, z = (point / axes**2).T
        return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def usual_incidences(pixels: np.ndarray, places: np.ndarray) -> np.ndarray | None:
    """At the control points of a whole IW or EW swath, to about half a degree. None for others."""
    row = np.flatnonzero(pixels[:, 1] == pixels[0, 1])
    near, far = row[pixels[row, 0].argmin()], row[pixels[row, 0].argmax()]
    width = float(course(places[near], places[far])[1])
    for (least, most), degrees in NEAR_INCIDENCE.items():
        if least < width / 1000 < most:
            across = (pixels[:, 0] - pixels[near, 0]) / np.ptp(pixels[row, 0]) * width
            arcs = _arc(degrees) + across / EARTH_RADIUS
            return np.degrees(np.arctan2(ORBIT * np.sin(arcs), ORBIT * np.cos(arcs) - EARTH_RADIUS))
    return None


def shift_seconds(incidences: np.ndarray) -> np.ndarray:
    """The metres of azimuth shift for each m/s on the ground along the line of sight.

    That is slant range times sin(incidence), over the satellite's speed.
    """
    return ORBIT * np.sin(_arc(incidences)) / SPEED


def usual_looks(latitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bearings of the line of sight on an ascending and on a descending pass."""
    sines = np.cos(np.radians(INCLINATION)) / np.cos(np.radians(latitudes))
    heading = np.degrees(np.arcsin(sines.clip(-1, 1)))
    return 90 + heading, 270 - heading


def _arc(incidences: np.ndarray | float) -> np.ndarray:
    """The angle at the Earth's centre, from the satellite to what it sees at that incidence."""
    angles = np.radians(incidences)
    return angles - np.arcsin(np.sin(angles) * EARTH_RADIUS / ORBIT)


def _number(element: ElementTree.Element, tag: str) -> float:
    return float(element.findtext(tag) or "")
