"""From pixels to the Earth: by an affine transform, ground control points or RPCs.

Pixel coordinates are continuous: (0, 0) is the outer corner of the first pixel, as in GDAL.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..errors import UserError

WGS84 = "EPSG:4326"
MAX_CONTROL_POINTS = 2_000  # The spline's cost is their cube. A denser grid is thinned.
NEIGHBOURS = 9  # control points, among which water is taken to lie lowest
Mapping = Callable[[np.ndarray], np.ndarray]


@lru_cache(32)
def _transformer(source: str, target: str) -> Any:
    from pyproj import Transformer  # Only here, because it slows the start of every command.

    return Transformer.from_crs(source, target, always_xy=True)


def reproject(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """(..., 2) x and y, or longitude and latitude, from one CRS to another, or else inf."""
    names = (crs if isinstance(crs, str) else crs.to_wkt() for crs in (source, target))
    return np.stack(_transformer(*names).transform(points[..., 0], points[..., 1]), axis=-1)


@cache
def _ellipsoid() -> Any:
    from pyproj import Geod

    return Geod(ellps="WGS84")


def course(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bearings in degrees and the metres from (..., 2) longitudes and latitudes to others."""
    bearings, _, metres = _ellipsoid().inv(*np.moveaxis(a, -1, 0), *np.moveaxis(b, -1, 0))
    return np.asarray(bearings), np.asarray(metres)


def travel(places: np.ndarray, bearings: np.ndarray, metres: np.ndarray) -> np.ndarray:
    """Where one arrives from (..., 2) longitudes and latitudes."""
    lon, lat, _ = _ellipsoid().fwd(
        *np.broadcast_arrays(*np.moveaxis(places, -1, 0), bearings, metres)
    )
    return np.stack([lon, lat], axis=-1)


def plane_at(place: np.ndarray) -> str:
    """A CRS in metres around a longitude and latitude, with no antimeridian or pole to mind."""
    return f"+proj=aeqd +lon_0={place[0]:.2f} +lat_0={place[1]:.2f} +datum=WGS84"


@dataclass
class Georeference:
    """
    Attributes:
        to_map: takes (M, 2) pixel coordinates and (M,) heights to (M, 2) coordinates in `crs`.
        terrain: (K, 3) x, y and height of points on the ground, where heights move positions.
        water_height: the (M,) heights of the water at (M, 2) pixels, if more is known of it.
        incidence: the (M,) degrees at (M, 2) pixels, where x runs along the radar's line of sight.
    """

    crs: Any
    to_map: Callable[[np.ndarray, np.ndarray], np.ndarray]
    terrain: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    water_height: Mapping | None = None
    incidence: Mapping | None = None

    def lowest_ground(self, pixels: np.ndarray) -> np.ndarray:
        """(M, 2) -> (M,) the lowest of the nearest points of `terrain`."""
        if not len(self.terrain):
            return np.zeros(len(pixels))
        away = np.hypot(*(pixels[:, None] - self.terrain[:, :2]).transpose(2, 0, 1))
        return self.terrain[away.argsort(1)[:, :NEIGHBOURS], 2].min(1)

    def heights(self, pixels: np.ndarray) -> np.ndarray:
        return (self.water_height or self.lowest_ground)(pixels)

    def locate(self, pixels: np.ndarray, crs: Any = WGS84, heights: Any = None) -> np.ndarray:
        """(..., 2) pixel coordinates -> coordinates in `crs`. `heights` default to the water's."""
        if not pixels.size:
            return np.zeros(pixels.shape)
        flat = pixels.reshape(-1, 2).astype(float)
        heights = (
            self.heights(flat)
            if heights is None
            else np.broadcast_to(heights, pixels.shape[:-1]).ravel()
        )
        points = reproject(self.to_map(flat, heights), self.crs, crs).reshape(pixels.shape)
        if crs == WGS84:
            with np.errstate(invalid="ignore"):
                points[..., 0] = (points[..., 0] + 180) % 360 - 180
        return points

    def find(self, places: np.ndarray, start: np.ndarray) -> np.ndarray:
        """(M, 2) longitudes and latitudes -> pixels, by Newton's method from the pixel `start`."""
        plane = plane_at(self.locate(start, heights=0))
        goals, pixels = reproject(places, WGS84, plane), np.tile(start, (len(places), 1))
        for _ in range(5):
            around = pixels[:, None] + [[0, 0], [1, 0], [0, 1]]
            near = self.locate(around, plane, self.heights(pixels)[:, None])
            slopes = (near[:, 1:] - near[:, :1]).transpose(0, 2, 1)
            pixels = pixels + np.linalg.solve(slopes, (goals - near[:, 0])[..., None])[..., 0]
        return pixels

    def pixel_metres(self, x: float, y: float) -> np.ndarray:
        """(2,) the ground that a pixel spans at this place, along x and y."""
        points = self.locate(np.array([[x, y], [x, y], [x + 1, y], [x, y + 1]]), heights=0)
        return course(points[:2], points[2:])[1]

    def check(self, width: int, height: int, name: str) -> None:
        """Raise unless the middle of the image lies on the Earth, where its CRS holds."""
        middle = np.array([[width / 2, height / 2]])
        stated = self.to_map(middle, np.zeros(1))
        place = reproject(stated, self.crs, WGS84)
        fine = np.isfinite(place).all() and abs(place[0, 1]) <= 90 and abs(place[0, 0]) <= 360
        if fine and not getattr(self.crs, "is_geographic", True):
            fine = np.allclose(reproject(place, WGS84, self.crs), stated, rtol=0, atol=100)
        if not (fine and (self.pixel_metres(*middle[0]) > 1e-3).all()):
            raise impossible(name, f"its middle is at {stated[0, 0]:.7g}, {stated[0, 1]:.7g}")


def impossible(name: str, reason: str) -> UserError:
    return UserError(
        f"{name} has impossible georeferencing: {reason}. Correct its CRS and its coordinates."
    )


def is_on_earth(crs: Any) -> bool:
    return bool(crs) and (crs.is_geographic or crs.is_projected)


def from_affine(transform: Any, crs: Any) -> Georeference:
    matrix = np.reshape(transform, (3, 3))[:2]
    return Georeference(crs, lambda pixels, _: pixels @ matrix[:, :2].T + matrix[:, 2])


def from_rpcs(rpcs: Any) -> Georeference:
    """Water lies at sea level, or at the model's lowest height if that is above it."""
    from rasterio.transform import RPCTransformer

    model = RPCTransformer(rpcs, RPC_PIXEL_ERROR_THRESHOLD=0.01)
    lowest = max(rpcs.height_off - rpcs.height_scale, 0)

    def to_map(pixels: np.ndarray, heights: np.ndarray) -> np.ndarray:
        return np.column_stack(model.xy(pixels[:, 1], pixels[:, 0], heights, offset="ul"))

    return Georeference(WGS84, to_map, np.array([[0, 0, lowest]]))


def _spline(pixels: np.ndarray, values: np.ndarray) -> Mapping:
    from rasterio.control import GroundControlPoint
    from rasterio.transform import GCPTransformer

    points = [GroundControlPoint(y, x, *at) for (x, y), at in zip(pixels, values, strict=True)]
    spline = GCPTransformer(points, tps=True)
    return lambda at: np.column_stack(spline.xy(at[:, 1], at[:, 0], offset="ul"))


def from_control_points(
    pixels: np.ndarray,
    places: np.ndarray,
    crs: Any,
    heights: np.ndarray | None = None,
    incidences: np.ndarray | None = None,
) -> Georeference | None:
    """A thin-plate spline, which passes through every point. None if they lie on one line.

    A radar draws high ground nearer to itself: a point at height h lies h / tan(incidence) further
    out along its row than the sea would in the same pixel. That is taken off before the spline.
    """
    _, unique = np.unique(pixels, axis=0, return_index=True)
    keep = np.random.default_rng(0).permutation(unique)[:MAX_CONTROL_POINTS]
    pixels, places = pixels[keep], places[keep]
    if len(pixels) < 3 or np.linalg.matrix_rank(pixels - pixels[0]) < 2:
        return None
    middle = reproject(places[np.abs(pixels - pixels.mean(0)).sum(1).argmin()], crs, WGS84)
    if not np.isfinite(reproject(places, crs, WGS84)).all() or abs(middle[1]) > 90:
        return Georeference(
            crs, lambda at, _: np.tile(places[0], (len(at), 1))
        )  # `check` refuses it.
    ground, leans = reproject(places, crs, plane := plane_at(middle)), None
    basis = np.column_stack([(pixels - pixels.mean(0)) / np.ptp(pixels), np.ones(len(pixels))])
    along = np.linalg.lstsq(basis, ground)[0][0]
    along /= max(float(np.hypot(*along)), 1e-9)
    incidence = None if incidences is None else _along_x(pixels, incidences[keep])
    if heights is not None and (heights := heights[keep]).any():
        leans = (
            _fitted_lean(basis, ground @ along, heights)
            if incidences is None
            else 1 / np.tan(np.radians(incidences[keep]))
        )
    if heights is None or leans is None:
        spline = _spline(pixels, ground)
        return Georeference(plane, lambda at, _: spline(at), incidence=incidence)
    at_sea = _spline(pixels, ground - (heights * leans)[:, None] * along)
    lean = _along_x(pixels, leans)

    def to_map(at: np.ndarray, up: np.ndarray) -> np.ndarray:
        return at_sea(at) + (up * lean(at))[:, None] * along

    return Georeference(plane, to_map, np.column_stack([pixels, heights]), incidence=incidence)


def _along_x(pixels: np.ndarray, values: np.ndarray) -> Mapping:
    curve = np.polynomial.Polynomial.fit(pixels[:, 0], values, min(len(set(pixels[:, 0])) - 1, 3))
    return lambda at: curve(at[:, 0])


def _fitted_lean(basis: np.ndarray, ranges: np.ndarray, heights: np.ndarray) -> np.ndarray | None:
    """1 / tan(incidence), if the heights explain how the points stray from an even grid."""
    terms = np.column_stack([basis, heights])
    fit, _, rank, _ = np.linalg.lstsq(terms, ranges)
    strays = ranges - basis @ np.linalg.lstsq(basis, ranges)[0]
    explained = rank == 4 and (ranges - terms @ fit).std() < strays.std() / 2
    return np.full(len(heights), fit[3]) if explained and 0.5 < abs(fit[3]) < 4 else None
