"""Regions of the map, from polygons, points or a raster whose inside is not zero, in any CRS.

The scene's pixels are taken to the region's coordinates, so the region itself is never warped.
"""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyogrio
import shapely
from rasterio.crs import CRS

from ..errors import UserError
from ..scenes.georeference import WGS84, plane_at, reproject
from ..scenes.opening import open_gdal
from ..scenes.raster import Window
from ..scenes.scene import Scene

_VECTOR_SUFFIXES = (
    ".shp",
    ".geojson",
    ".json",
    ".gpkg",
    ".fgb",
    ".kml",
    ".gml",
    ".zip",
    ".csv",
    "",
)
_CSV_COLUMNS = {"X_POSSIBLE_NAMES": "lon,long,lng,longitude", "Y_POSSIBLE_NAMES": "lat,latitude"}
_MAX_MASK_CELLS = 50_000_000


def _outline(window: Window, steps: int = 16) -> np.ndarray:
    """Points around a window, close enough that its edges stay true in another projection."""
    side = max(window[2] - window[0], window[3] - window[1])
    return shapely.get_coordinates(shapely.box(*window).segmentize(side / steps))


class Region(ABC):
    def __init__(self, title: str, scene: Scene, crs: Any, east: float) -> None:
        """`east` is the region's largest x, which tells whether its longitudes run to 360."""
        if not crs:
            raise UserError(f"{title} has no CRS. Save it with one.")
        if scene.place is None:
            raise UserError(f"{title} cannot be laid on {scene.name}, which has no georeferencing.")
        self.place, self.crs, self.east = scene.place, CRS.from_user_input(crs), east

    def _to_mask(self, pixels: np.ndarray) -> np.ndarray:
        points = self.place.locate(pixels, self.crs)
        if self.crs.is_geographic:
            west = max(self.east, 180) - 360
            points[:, 0] = (points[:, 0] - west) % 360 + west
        return points

    def _ring(self, window: Window) -> tuple[np.ndarray, bool]:
        """A window's outline, and whether it is whole: one that jumps crosses the CRS's edge."""
        ring = self._to_mask(_outline(window))
        if not np.isfinite(ring).all():
            return ring[np.isfinite(ring).all(1)], False
        return ring, bool(np.abs(np.diff(ring, axis=0)).max() < np.ptp(ring, axis=0).max() / 2)

    def covers(self, window: Window) -> bool:
        """Whether all of a window of the scene is inside."""
        ring, whole = self._ring(window)
        return whole and bool(self._covers(ring))

    def meets(self, window: Window) -> bool:
        """Whether any of it may be."""
        ring, whole = self._ring(window)
        return bool(self._meets(ring) if whole else len(ring))

    @abstractmethod
    def _meets(self, ring: np.ndarray) -> bool: ...

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """Whether each of (M, 2) points of the scene is inside."""
        return self._contains(self._to_mask(pixels)) if len(pixels) else np.zeros(0, bool)

    @abstractmethod
    def _covers(self, ring: np.ndarray) -> bool: ...

    @abstractmethod
    def _contains(self, points: np.ndarray) -> np.ndarray: ...


class Area(Region):
    def __init__(self, title: str, scene: Scene, crs: Any, east: float) -> None:
        super().__init__(title, scene, crs, east)
        ring = self._ring((0, 0, scene.raster.width, scene.raster.height))[0]
        ring = ring if len(ring) else np.zeros((1, 2))
        margin = np.ptp(ring, axis=0) / 20 + (0.02 if self.crs.is_geographic else 2000)
        self.near = (*(ring.min(0) - margin), *(ring.max(0) + margin))

    def fill(self, polygons: Any) -> Self:
        self.polygons = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
        shapely.prepare(self.polygons)
        self.tree = shapely.STRtree(self.polygons)
        return self

    def discs(self, points: np.ndarray, metres: np.ndarray) -> np.ndarray:
        """Polygons around (K, 2) points."""
        if not len(points):
            return np.array([], object)
        plane = plane_at(reproject(points[0], self.crs, WGS84))
        discs = shapely.buffer(shapely.points(reproject(points, self.crs, plane)), metres)
        return shapely.transform(discs, lambda xy: reproject(xy, plane, self.crs))

    def _meets(self, ring: np.ndarray) -> bool:
        return len(self.tree.query(shapely.Polygon(ring), "intersects")) > 0

    def _covers(self, ring: np.ndarray) -> bool:
        area = shapely.Polygon(ring)
        near = self.polygons[self.tree.query(area)]
        if shapely.covers(near, area).any():
            return True
        if len(near) < 2 or not self._contains(ring).all():
            return False
        pieces = shapely.intersection(near, area.buffer(area.length / 100))
        return shapely.union_all(pieces).covers(area)

    def _contains(self, points: np.ndarray) -> np.ndarray:
        point, polygon = self.tree.query(shapely.points(points))
        inside = shapely.intersects_xy(self.polygons[polygon], points[point])
        return np.isin(np.arange(len(points)), point[inside])


class _RasterMask(Region):
    def __init__(self, path: Path, scene: Scene, dataset: Any) -> None:
        crs = None if dataset.transform.is_identity else dataset.crs
        super().__init__(f"The land mask {path}", scene, crs, dataset.bounds.right)
        self.dataset = dataset

    def _cells(self, points: np.ndarray) -> np.ndarray:
        matrix = np.reshape(~self.dataset.transform, (3, 3))[:2]
        cells = points @ matrix[:, :2].T + matrix[:, 2]
        return np.floor(np.nan_to_num(cells, nan=-1, posinf=-1, neginf=-1)).astype(int)

    def _all_land(self, first: np.ndarray, last: np.ndarray) -> bool:
        outside = (first < 0).any() or (last >= self.dataset.shape[::-1]).any()
        if outside or np.prod(last - first + 1) > _MAX_MASK_CELLS:
            return False
        window = ((first[1], last[1] + 1), (first[0], last[0] + 1))
        return bool(np.nan_to_num(self.dataset.read(1, window=window, masked=True).filled(0)).all())

    def _meets(self, ring: np.ndarray) -> bool:
        cells = self._cells(ring)
        return bool((cells.max(0) >= 0).all() and (cells.min(0) < self.dataset.shape[::-1]).all())

    def _covers(self, ring: np.ndarray) -> bool:
        cells = self._cells(ring)
        return self._all_land(cells.min(0), cells.max(0))

    def _contains(self, points: np.ndarray) -> np.ndarray:
        return np.array([self._all_land(cell, cell) for cell in self._cells(points)])


def _check_rows(path: Path, title: str, options: dict[str, Any]) -> None:
    """GDAL passes over a row whose position it cannot read, which would leave a platform bare."""
    with warnings.catch_warnings(action="ignore"):
        _, _, wkb, fields = pyogrio.raw.read(path, encoding="latin-1", **options)
    if wkb is None:
        return
    placed = (np.abs(shapely.bounds(shapely.from_wkb(wkb))[:, :2]) <= [360, 90]).all(1)
    for i in np.flatnonzero(~placed):
        texts = (str(column[i]).strip() for column in fields)
        if cells := [text for text in texts if text not in ("", "None", "nan")]:
            raise UserError(
                f"{title} has no position in its row {i + 1} ({', '.join(cells)}). "
                "Give lon and lat as plain degrees."
            )


def _read_shapes(path: Path, title: str, scene: Scene, radius: float) -> Area:
    """With a `radius`, points count too. A field of that name, in metres, comes before it."""
    table = path.suffix.lower() == ".csv"
    layers = [name for name, geometry in pyogrio.list_layers(path) if geometry or table]
    if len(layers) != 1:
        raise UserError(f"{title} has the layers {layers}. Save one alone.")
    options = {"layer": layers[0], **(_CSV_COLUMNS if table else {})}
    if table:
        _check_rows(path, title, options)
    info = pyogrio.read_info(path, force_feature_count=True, force_total_bounds=True, **options)
    bounds = info["total_bounds"] if info["features"] else (0, 0, 0, 0)
    if bounds is None or not np.isfinite(bounds).all() or "VRT" in info["driver"]:
        advice = "Give it the columns lon and lat" if table else "Save it again"
        raise UserError(f"{title} has no geometry that can be read. {advice}.")
    area = Area(title, scene, WGS84 if table else info["crs"], bounds[2])
    if area.crs.is_geographic and max(abs(bounds[1]), abs(bounds[3])) > 91:
        raise UserError(f"{title} is not in degrees, as its CRS says. Set its CRS.")
    columns = [name for name in info["fields"] if name.strip().lower() in ("radius", "radius_m")]
    _, _, wkb, fields = pyogrio.raw.read(path, columns=columns[:1], bbox=area.near, **options)
    shapes, owners = shapely.get_parts(shapely.from_wkb(wkb, on_invalid="fix"), return_index=True)
    kinds = shapely.get_dimensions(shapes)
    usable = (kinds == 2) | ((kinds == 0) & (radius > 0))
    if not usable.any() and (len(shapes) or "Line" in info["geometry_type"]):
        raise UserError(f"{title} encloses nothing. Give land polygons, or for a mask also points.")
    stated = fields[0][owners[kinds == 0]] if fields else [None] * (kinds == 0).sum()
    try:
        metres = np.nan_to_num([float(value or radius) for value in stated], nan=radius)
    except ValueError as error:
        raise UserError(f"{title} has a radius that is no number of metres ({error}).") from None
    discs = area.discs(shapely.get_coordinates(shapes[kinds == 0]), metres)
    return area.fill(np.concatenate([shapes[kinds == 2], discs]))


def _open_shapes(path: Path, title: str, scene: Scene, radius: float = 0) -> Area:
    try:
        return _read_shapes(path, title, scene, radius)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"{title} could not be read: {str(error).partition(';')[0]}") from None


@contextmanager
def open_mask(path: Path, scene: Scene, radius: float) -> Iterator[Region]:
    if not path.exists():
        raise UserError(f"There is no land mask {path}.")
    if not 0 < radius <= 100_000:
        raise UserError(f"The mask's radius is {radius}. Give it in metres, up to 100,000.")
    if path.suffix.lower() in _VECTOR_SUFFIXES:
        yield _open_shapes(path, f"The land mask {path}", scene, radius)
    else:
        with open_gdal(path) as dataset:
            yield _RasterMask(path, scene, dataset)


def open_area(source: str | Path | Sequence[float], scene: Scene) -> Area:
    """From a file of polygons, or from the west, south, east and north of a box."""
    if isinstance(source, str | Path) and Path(source).exists():
        return _open_shapes(Path(source), f"The area {source}", scene)
    try:
        words = (
            re.split(r"[,;\s]+", str(source).strip("[]() "))
            if isinstance(source, str | Path)
            else source
        )
        west, south, east, north = map(float, words)
        if not (-90 <= south < north <= 90 and max(abs(west), abs(east)) <= 360 and west != east):
            raise ValueError
    except ValueError:
        raise UserError(
            f"The area {source} is no file, and no WEST,SOUTH,EAST,NORTH in degrees."
        ) from None
    east += 360 * (east < west)  # across the antimeridian
    return Area("The area", scene, WGS84, east).fill([shapely.box(west, south, east, north)])
