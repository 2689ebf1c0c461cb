"""Lays features on a scene: from any CRS into its pixels, and from shapes to boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..errors import UserError
from ..maritime.water import water_heights
from ..scenes.georeference import WGS84, reproject
from ..scenes.products import Files
from ..scenes.scaling import SPECKLE
from ..scenes.scene import open_scene
from .features import PIXELS, PLAIN, Feature
from .files import Box, LabelledImage

POINT_METRES, POINT_PIXELS = 100.0, 10.0  # how far a point may be off, with and without a scale
MAX_METRES = 3_000  # A larger shape is land, or an area.


def lay(path: Path, features: Sequence[Feature], scene: "Canvas") -> tuple[list[Box], list[Any]]:
    """The objects and the labelled areas of `features` that are in the scene."""
    boxes, areas = [], []
    by_crs: dict[str | None, list[Feature]] = {}
    for feature in features:
        usable = [crs for crs in feature.shapes if scene.place or crs in (PIXELS, PLAIN)]
        if not usable:
            raise UserError(f"{path} cannot be laid on {scene.name}, which has no georeferencing.")
        by_crs.setdefault(usable[0], []).append(feature)
    for crs, group in by_crs.items():
        given = np.array([feature.shapes[crs] for feature in group])
        for i in np.flatnonzero([f.is_area for f in group]):
            # A long edge is straight on one map alone.
            given[i] = shapely.make_valid(given[i]).segmentize(given[i].length / 200 or 1)
        for feature, source, shape in zip(group, given, scene.to_pixels(given, crs), strict=True):
            if feature.is_area:
                areas.append(shapely.make_valid(shape) & scene.frame)
            elif feature.name is not None and shape.intersects(scene.frame):
                boxes += [_box(feature, part, _is_box(source), scene) for part in _parts(shape)]
    for box in boxes if scene.metres else ():
        if (length := np.ptp(np.reshape(box.corners, (2, 2)), 0).max() * scene.metres) > MAX_METRES:
            raise UserError(
                f"{path} has a {box.name} of {length / 1000:.0f} km. If that is the area that was "
                "labelled, give it the class area. If it is land, move the file away."
            )
    return boxes, [area for area in areas if area.area]


def _parts(shape: Any) -> list[Any]:
    """Each is an object, but for the two halves of one on the antimeridian."""
    parts = list(shapely.get_parts(shape))
    halves = len(parts) == 2 and parts[0].area and parts[0].distance(parts[1]) < 0.1
    return [shape.convex_hull.simplify(0.1)] if halves else parts


def _is_box(shape: Any) -> bool:
    return shape.area > 0.98 * shape.envelope.area


def _box(feature: Feature, shape: Any, north_up: bool, scene: "Canvas") -> Box:
    box = Box(feature.name or "", list(shape.bounds), difficult=feature.difficult)
    if shape.geom_type == "Point":
        reach = max(POINT_METRES / scene.metres, 3) if scene.metres else POINT_PIXELS
        box.corners, box.point = list(shape.buffer(reach).bounds), True
        return box
    if not shape.area:  # a line from bow to stern, or around the ship
        closed = shape.is_closed
        shape = shape.convex_hull if closed else shape.buffer(shape.length / 12, cap_style="flat")
    points = shapely.get_coordinates(getattr(shape, "exterior", shape))[:-1]
    if north_up and len(points) == 4:
        # On a scene that is not north up, the box's own bounds would be too wide for its ship.
        half = np.hypot(points[1] - points[0], points[3] - points[0]) / 2
        box.corners = [*(points.mean(0) - half).tolist(), *(points.mean(0) + half).tolist()]
    elif not _is_box(shape):
        box.corners, box.derived = list(shape.bounds), True
        box.segmentation = [points.ravel().tolist()]
        box.rotated = box.segmentation[0] if len(points) == 4 else None
    else:
        box.corners = list(shape.bounds)
    return box


class Canvas:
    """What it takes to lay labels on a scene, whose files are closed again."""

    def __init__(self, files: Files) -> None:
        with open_scene(files, colour=False, rule=SPECKLE) as scene:
            self.files, self.name, self.place = files, scene.name, scene.place
            self.size = np.array([scene.raster.width, scene.raster.height])
        self.frame = shapely.box(0, 0, *self.size)
        self.metres = None if scene.pixel_metres is None else float(scene.pixel_metres.min())
        self._grid = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T * self.size

    def image(self, name: str, boxes: list[Box], areas: list[Any]) -> LabelledImage:
        area = shapely.union_all(areas) if areas else self.frame
        facts = {"scene": self.files, "area": area}
        facts |= dict(zip(("width", "height"), self.size.tolist(), strict=True))
        if self.place:
            degrees = self.place.locate(self._grid, heights=0)
            degrees[:, 0] = np.unwrap(degrees[:, 0], period=360)
            terms = np.column_stack([self._grid, np.ones(len(degrees))])
            facts["ground"] = np.linalg.lstsq(terms, degrees)[0].T
        return LabelledImage(Path(self.files[0]), name, boxes, scene=facts)

    def to_pixels(self, shapes: np.ndarray, crs: str | None) -> np.ndarray:
        """Shapes with no stated CRS take the first that puts any of them in the scene."""
        if crs == PIXELS or self.place is None:
            return shapes
        for guess in [crs] if crs not in (None, PLAIN) else [WGS84, self.place.crs]:
            moved = self._from_map(shapes, guess)
            if shapely.intersects(moved, self.frame).any():
                return moved
        return shapes if crs == PLAIN else moved

    def _from_map(self, shapes: np.ndarray, crs: Any) -> np.ndarray:
        """Those far from the scene, where its georeferencing does not hold, come out empty."""
        assert self.place is not None
        reach = self.place.locate((self._grid - self.size / 2) * 1.2 + self.size / 2, crs, 0)
        if not np.isfinite(reach).all():
            return np.full(len(shapes), shapely.Polygon())
        near = shapely.box(*reach.min(0), *reach.max(0)).segmentize(
            np.ptp(reach, axis=0).max() / 50
        )
        shapes = np.array(shapes)
        beyond = ~shapely.covers(near, shapes)
        shapes[beyond] = shapely.intersection(shapely.make_valid(shapes[beyond]), near)
        place, middle = self.place, self.size / 2
        if len(place.terrain) and not place.water_height:  # as `detect` places its ships
            place.water_height = water_heights(place)
        return shapely.transform(
            shapes, lambda at: place.find(reproject(at, crs, WGS84), middle) if len(at) else at
        )
