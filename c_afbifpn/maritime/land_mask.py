"""Land, from polygons or from a raster in which land is not zero. The mask may be in any CRS.

The scene's pixels are taken to the mask's coordinates, so the mask itself is never warped.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from rasterio.crs import CRS

from ..errors import UserError
from ..scenes.raster import Window, open_gdal
from ..scenes.scene import Scene

_VECTOR_SUFFIXES = (".shp", ".geojson", ".json", ".gpkg", ".fgb", ".kml", ".gml", ".zip", "")
_MAX_MASK_CELLS = 50_000_000


def _outline(window: Window, steps: int = 16) -> np.ndarray:
    """Points around a window, close enough that its edges stay true in another projection."""
    side = max(window[2] - window[0], window[3] - window[1])
    return shapely.get_coordinates(shapely.box(*window).segmentize(side / steps))


class LandMask(ABC):
    def __init__(self, path: Path, scene: Scene, crs: Any, east: float) -> None:
        """`east` is the mask's largest x, which tells whether its longitudes run to 360."""
        if not crs:
            raise UserError(f"The land mask {path} has no CRS. Save it with one.")
        if scene.place is None:
            raise UserError(f"{scene.name} has no georeferencing, so {path} cannot be laid on it.")
        self.place, self.crs, self.east = scene.place, CRS.from_user_input(crs), east

    def _to_mask(self, pixels: np.ndarray) -> np.ndarray:
        points = self.place.locate(pixels, self.crs)
        if self.crs.is_geographic:
            west = max(self.east, 180) - 360
            points[:, 0] = (points[:, 0] - west) % 360 + west
        return points

    def covers(self, window: Window) -> bool:
        """Whether all of a window of the scene is land."""
        ring = self._to_mask(_outline(window))
        steps = np.abs(np.diff(ring, axis=0)).max(1)
        # An outline that jumps crosses the edge of the mask's projection.
        whole = np.isfinite(ring).all() and steps.max() < np.ptp(ring, axis=0).max() / 2
        return bool(whole and self._covers(ring))

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """Whether each of (M, 2) points of the scene is on land."""
        return self._contains(self._to_mask(pixels)) if len(pixels) else np.zeros(0, bool)

    @abstractmethod
    def _covers(self, ring: np.ndarray) -> bool: ...

    @abstractmethod
    def _contains(self, points: np.ndarray) -> np.ndarray: ...


class _VectorMask(LandMask):
    def __init__(self, path: Path, scene: Scene) -> None:
        layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
        if len(layers) != 1:
            raise UserError(f"The land mask {path} has the layers {layers}. Save the land alone.")
        info = pyogrio.read_info(path, layers[0], force_feature_count=True, force_total_bounds=True)
        bounds = info["total_bounds"] if info["features"] else (0, 0, 0, 0)
        if bounds is None or not np.isfinite(bounds).all():
            raise UserError(
                f"The land mask {path} has no geometry that can be read. Save it again."
            )
        super().__init__(path, scene, info["crs"], bounds[2])
        if self.crs.is_geographic and max(abs(bounds[1]), abs(bounds[3])) > 91:
            raise UserError(
                f"The land mask {path} is not in degrees, as its CRS says. Set its CRS."
            )
        ring = self._to_mask(_outline((0, 0, scene.raster.width, scene.raster.height), 64))
        margin = np.ptp(ring, axis=0) / 20
        near = (*(ring.min(0) - margin), *(ring.max(0) + margin))
        wkb = pyogrio.raw.read(path, layer=layers[0], columns=[], bbox=near)[2]
        shapes = shapely.from_wkb(wkb, on_invalid="fix")
        areas = shapes[shapely.get_dimensions(shapes) == 2]
        if not len(areas) and (len(shapes) or "Line" in info["geometry_type"]):
            raise UserError(f"The land mask {path} holds lines or points. Give land polygons.")
        self.polygons = shapely.make_valid(areas, method="structure", keep_collapsed=False)
        shapely.prepare(self.polygons)
        self.tree = shapely.STRtree(self.polygons)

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


class _RasterMask(LandMask):
    def __init__(self, path: Path, scene: Scene, dataset: Any) -> None:
        crs = None if dataset.transform.is_identity else dataset.crs
        super().__init__(path, scene, crs, dataset.bounds.right)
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

    def _covers(self, ring: np.ndarray) -> bool:
        cells = self._cells(ring)
        return self._all_land(cells.min(0), cells.max(0))

    def _contains(self, points: np.ndarray) -> np.ndarray:
        return np.array([self._all_land(cell, cell) for cell in self._cells(points)])


@contextmanager
def open_land_mask(path: str | Path, scene: Scene) -> Iterator[LandMask]:
    path = Path(path)
    if not path.exists():
        raise UserError(f"There is no land mask {path}.")
    if path.suffix.lower() not in _VECTOR_SUFFIXES:
        with open_gdal(path) as dataset:
            yield _RasterMask(path, scene, dataset)
        return
    try:
        mask = _VectorMask(path, scene)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        reason = str(error).partition(";")[0]
        raise UserError(f"The land mask {path} could not be read: {reason}") from None
    yield mask
