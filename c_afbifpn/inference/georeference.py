"""From pixels to the Earth, by an affine transform or through ground control points.

Pixel coordinates are continuous: (0, 0) is the outer corner of the first pixel, as in GDAL.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

WGS84 = "EPSG:4326"
MAX_CONTROL_POINTS = 2_000  # The spline's cost is their cube. A denser grid is thinned.
_RADIUS, _FLATTENING = 6_378_137.0, 1 / 298.257223563


def reproject(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """(..., 2) x and y, or longitude and latitude, from one CRS to another."""
    from rasterio.warp import transform

    flat = points.reshape(-1, 2)
    return np.array(transform(source, target, flat[:, 0], flat[:, 1])).T.reshape(points.shape)


@dataclass
class Georeference:
    """`to_map` takes (M, 2) pixel coordinates to (M, 2) coordinates in `crs`."""

    crs: Any
    to_map: Callable[[np.ndarray], np.ndarray]

    def locate(self, pixels: np.ndarray, crs: Any = WGS84) -> np.ndarray:
        """(..., 2) pixel coordinates -> coordinates in `crs`."""
        points = reproject(self.to_map(pixels.reshape(-1, 2)), self.crs, crs).reshape(pixels.shape)
        if crs == WGS84:
            points[..., 0] = (points[..., 0] + 180) % 360 - 180
        return points


def from_dataset(dataset: Any) -> Georeference | None:
    """None unless the rasterio dataset has a place on the Earth."""
    if _is_on_earth(dataset.crs) and not dataset.transform.is_identity:
        matrix = np.reshape(dataset.transform, (3, 3))[:2]
        return Georeference(dataset.crs, lambda pixels: pixels @ matrix[:, :2].T + matrix[:, 2])
    points, crs = dataset.gcps
    if not _is_on_earth(crs):
        return None
    table = np.array([[p.col, p.row, p.x, p.y] for p in points]).reshape(-1, 4)
    return from_control_points(table[:, :2], table[:, 2:], crs)


def _is_on_earth(crs: Any) -> bool:
    return bool(crs) and (crs.is_geographic or crs.is_projected)


def from_control_points(pixels: np.ndarray, places: np.ndarray, crs: Any) -> Georeference | None:
    """A thin-plate spline, which passes through every point. None if they lie on one line.

    It works in a plane centred on the scene, where the antimeridian and the poles are not special.
    """
    _, unique = np.unique(pixels, axis=0, return_index=True)
    keep = np.random.default_rng(0).permutation(unique)[:MAX_CONTROL_POINTS]
    pixels, places = pixels[keep], places[keep]
    if len(pixels) < 3 or np.linalg.matrix_rank(pixels - pixels[0]) < 2:
        return None
    middle, span = pixels.mean(0), np.ptp(pixels, axis=0).max()
    lon, lat = reproject(places[np.abs(pixels - middle).sum(1).argmin()], crs, WGS84)
    plane = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +datum=WGS84"
    knots = (pixels - middle) / span

    def basis(points: np.ndarray) -> np.ndarray:
        squared = ((points[:, None] - knots) ** 2).sum(2)
        radial = squared * np.log(np.maximum(squared, 1e-300))
        return np.column_stack([radial, np.ones(len(points)), points])

    system = basis(knots)
    system = np.vstack([system, np.pad(system[:, -3:].T, ((0, 0), (0, 3)))])
    weights = np.linalg.solve(system, np.pad(reproject(places, crs, plane), ((0, 3), (0, 0))))

    def to_map(points: np.ndarray) -> np.ndarray:
        chunks = np.array_split((points - middle) / span, len(points) // 1024 + 1)
        return np.concatenate([basis(chunk) @ weights for chunk in chunks])

    return Georeference(plane, to_map)


def metres_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The straight distance between (..., 2) longitudes and latitudes on the ellipsoid."""

    def cartesian(points: np.ndarray) -> np.ndarray:
        lon, lat = np.radians(np.moveaxis(points, -1, 0))
        squashed = (1 - _FLATTENING) ** 2
        normal = _RADIUS / np.sqrt(1 - (1 - squashed) * np.sin(lat) ** 2)
        unit = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), squashed * np.sin(lat)]
        return normal * np.array(unit)

    return np.linalg.norm(cartesian(a) - cartesian(b), axis=0)
