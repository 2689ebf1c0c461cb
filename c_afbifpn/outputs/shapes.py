"""The geometry of each ship: its box, its oriented hull or its centre."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from ..errors import UserError
from ..scenes.footprints import DEGREE_DIGITS, polygon
from ..scenes.georeference import travel

if TYPE_CHECKING:
    from ..inference import Detections

GEOMETRIES = ("box", "hull", "point")
BEAMS = (1 / 7, 1 / 2)  # the least and the most, as shares of the length


def no_georeferencing(image: str) -> UserError:
    return UserError(
        f"{image} has no georeferencing (a CRS with a transform or control points), which maps and "
        "AIS need. Write .csv, .json or .html, with no AIS, to get pixel coordinates."
    )


def map_shapes(found: Detections | None, geometry: str) -> list[Any]:
    """In degrees. A box and a hull stand in for each other, and a point for both."""
    if found is None or (not len(found) and found.footprint):
        return []
    if found.centres is None:
        raise no_georeferencing(found.image)
    if lacking := np.isnan(found.centres).any(1).sum():
        raise UserError(
            f"{lacking} ships of {found.image or 'the table'} have no position, which a map needs. "
            "Write .csv, or remove them."
        )
    shapes = list(shapely.points(found.centres.round(DEGREE_DIGITS)))
    if geometry == "point":
        return shapes
    along, across = _hull(found.numbers("length_m"), found.numbers("metres"))
    bearings = found.numbers("heading_deg")[:, None] + np.degrees(np.arctan2(across, along))
    hulls = travel(found.centres[:, None], bearings, np.hypot(along, across))
    boxes = found.numbers("corners")
    for i, rings in enumerate(zip(boxes, hulls, strict=True)):
        known = [ring for ring in rings if np.isfinite(ring).all()]
        shapes[i] = polygon(known[0 if geometry == "box" else -1]) if known else shapes[i]
    return shapes


def pixel_shapes(found: Detections) -> list[Any]:
    """Hulls if they are known, and otherwise boxes."""
    rings = found.box_corners
    if found.hulls is not None:
        axes = found.hulls @ [1, 1j]
        along, across = _hull(np.abs(axes), found.boxes[:, 2:] - found.boxes[:, :2])
        turned = (along + 1j * across) * np.exp(1j * np.angle(axes))[:, None]
        rings = found.middles[:, None] + np.dstack([turned.real, turned.imag])
    return list(shapely.orient_polygons(shapely.polygons(rings.round(2))))


def _hull(lengths: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(M, 6) corners along and across a hull with pointed ends, whose bounds are about its box.

    The beam is not measured. It is that of an ellipse of this length that fills the box.
    """
    lengths = np.where(lengths > 0, lengths, np.nan)
    beams = np.sqrt(np.nan_to_num((sides**2).sum(1) - lengths**2).clip(0))
    beams = beams.clip(*(share * lengths for share in BEAMS))
    ends, shoulders = lengths / 2, (lengths - beams) / 2
    along = np.column_stack([ends, shoulders, -shoulders, -ends, -shoulders, shoulders])
    return along, beams[:, None] / 2 * [0, 1, 1, 0, -1, -1]
