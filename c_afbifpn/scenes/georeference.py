"""From pixels to the Earth, by an affine transform or through ground control points.

Pixel coordinates are continuous: (0, 0) is the outer corner of the first pixel, as in GDAL.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

WGS84 = "EPSG:4326"
MAX_CONTROL_POINTS = 2_000  # The spline's cost is their cube. A denser grid is thinned.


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
        if not pixels.size:
            return np.zeros(pixels.shape)
        points = reproject(self.to_map(pixels.reshape(-1, 2)), self.crs, crs).reshape(pixels.shape)
        if crs == WGS84:
            points[..., 0] = (points[..., 0] + 180) % 360 - 180
        return points

    def pixel_metres(self, x: float, y: float) -> np.ndarray:
        """(2,) the ground that a pixel spans at this place, along x and y."""
        points = self.locate(np.array([[x, y], [x, y], [x + 1, y], [x, y + 1]]))
        return course(points[:2], points[2:])[1]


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
    from rasterio.control import GroundControlPoint
    from rasterio.transform import GCPTransformer

    _, unique = np.unique(pixels, axis=0, return_index=True)
    keep = np.random.default_rng(0).permutation(unique)[:MAX_CONTROL_POINTS]
    pixels, places = pixels[keep], places[keep]
    if len(pixels) < 3 or np.linalg.matrix_rank(pixels - pixels[0]) < 2:
        return None
    lon, lat = reproject(places[np.abs(pixels - pixels.mean(0)).sum(1).argmin()], crs, WGS84)
    plane = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +datum=WGS84"
    ground = reproject(places, crs, plane)
    points = [GroundControlPoint(y, x, *at) for (x, y), at in zip(pixels, ground, strict=True)]
    spline = GCPTransformer(points, tps=True)
    return Georeference(plane, lambda at: np.column_stack(spline.xy(*at.T[::-1], offset="ul")))


def course(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bearings in degrees and the metres from (..., 2) longitudes and latitudes to others."""
    from pyproj import Geod

    bearings, _, metres = Geod(ellps="WGS84").inv(*np.moveaxis(a, -1, 0), *np.moveaxis(b, -1, 0))
    return np.asarray(bearings), np.asarray(metres)
