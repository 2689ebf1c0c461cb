"""Outlines in longitudes and latitudes, as RFC 7946 asks for them."""

from typing import Any

import numpy as np
import shapely

from .georeference import Georeference
from .raster import Window

DEGREE_DIGITS = 7  # about a centimetre
FOOTPRINT_DIGITS = 5
_STEPS = 4  # along each side of a footprint


def polygon(ring: np.ndarray) -> Any:
    """Anticlockwise, and cut in two where the (K, 2) points cross the antimeridian."""
    lon, lat = ring.round(DEGREE_DIGITS).T
    if np.ptp(lon) <= 180:
        return shapely.orient_polygons(shapely.Polygon(np.column_stack([lon, lat])))
    whole = shapely.make_valid(shapely.Polygon(np.column_stack([lon % 360, lat])))
    east, west = (whole & shapely.box(edge, -90, edge + 180, 90) for edge in (0, 180))
    west = shapely.transform(west, lambda xy: (xy - [360, 0]).round(DEGREE_DIGITS))
    return _areas([east, west])


def footprint(place: Georeference, window: Window) -> str | None:
    """The window as WKT. None if some of it is off the Earth."""
    corners = shapely.get_coordinates(shapely.box(*window))
    ring = np.linspace(corners[:-1], corners[1:], _STEPS, endpoint=False, axis=1).reshape(-1, 2)
    places = place.locate(ring, heights=0)
    return _text(polygon(places)) if np.isfinite(places).all() else None


def within(outline: str, areas: Any) -> str:
    """The part of a footprint that lies in some polygons, whose longitudes may run past 180."""
    area = shapely.union_all(areas).simplify(10.0**-FOOTPRINT_DIGITS)
    turned = area | shapely.transform(area, lambda xy: xy - [360, 0])
    return _text(_areas([shapely.make_valid(shapely.from_wkt(outline)) & turned]))


def _areas(shapes: list[Any]) -> Any:
    parts = [part for part in shapely.get_parts(shapes) if part.area]
    return shapely.orient_polygons(parts[0] if len(parts) == 1 else shapely.union_all(parts))


def _text(shape: Any) -> str:
    return shapely.to_wkt(shape, FOOTPRINT_DIGITS)
