"""What was found in one image or tile."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

_ARRAYS = {
    "boxes": (float, (4,)),
    "scores": (float, ()),
    "classes": (int, ()),
    "hulls": (float, (2,)),
    "centres": (float, (2,)),
    "corners": (float, (4, 2)),
    "metres": (float, (2,)),
    "length_m": (float, ()),
    "heading_deg": (float, ()),
    "shore_km": (float, ()),
    "surroundings": (float, (2,)),
    "times": (str, ()),
    "ids": (str, ()),
    "look_deg": (float, ()),
    "incidence_deg": (float, ()),
    "status": (str, ()),
    "mmsi": (int, ()),
    "ais_name": (str, ()),
    "ais_length_m": (float, ()),
    "ais_distance_m": (float, ()),
    "ais_age_s": (float, ()),
    "extras": (object, ()),
}


@dataclass
class Detections:
    """M objects, which a mask or an array of positions selects from.

    A field is None where the model or the file does not tell, and a number is NaN where that
    holds for one object alone.

    Attributes:
        boxes: (M, 4) xmin, ymin, xmax, ymax, 0-based and continuous, in the input's pixels.
        classes: (M,) positions in `class_names`.
        hulls: (M, 2) vectors along each ship, of its length, in the same pixels.
        centres: (M, 2) longitude and latitude on WGS 84.
        corners: (M, 4, 2) the same for the corners of each box.
        metres: (M, 2) the width and height of each box on the ground.
        heading_deg: (M,) of each hull's axis, clockwise from true north, from 0 to 180.
        shore_km: (M,) to the built-in shoreline. It is 0 in water that the shoreline lacks.
        surroundings: (M, 2) the share of water beside each ship, and the relief around it.
        times: (M,) when the radar saw each object, in ISO 8601.
        ids: (M,) names that a rerun keeps.
        look_deg: (M,) the radar's line of sight on the ground, clockwise from true north.
        incidence_deg: (M,) its angle from the vertical.
        status: (M,) after `match`: "matched", "unmatched", "fixed" or "unknown".
        mmsi: (M,) of the matched ship, or 0. `ais_name` and `ais_length_m` are as it reported them.
        ais_distance_m: (M,) to where the radar should have drawn that ship.
        ais_age_s: (M,) seconds to that ship's nearest report.
        extras: (M,) dictionaries of the user's own columns.
        units: how the pixels were read.
        time: the start of the acquisition.
        footprint: what was searched, as WKT in longitudes and latitudes.
        missed: after `match`, the AIS ships in the footprint that were not found. A
            selection has none.
        source: arguments of `open_scene`, where `image` alone would not open the scene again.
    """

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    hulls: np.ndarray | None = None
    centres: np.ndarray | None = None
    corners: np.ndarray | None = None
    metres: np.ndarray | None = None
    length_m: np.ndarray | None = None
    heading_deg: np.ndarray | None = None
    shore_km: np.ndarray | None = None
    surroundings: np.ndarray | None = None
    times: np.ndarray | None = None
    ids: np.ndarray | None = None
    look_deg: np.ndarray | None = None
    incidence_deg: np.ndarray | None = None
    status: np.ndarray | None = None
    mmsi: np.ndarray | None = None
    ais_name: np.ndarray | None = None
    ais_length_m: np.ndarray | None = None
    ais_distance_m: np.ndarray | None = None
    ais_age_s: np.ndarray | None = None
    extras: np.ndarray | None = None
    image: str = ""
    width: int = 0
    height: int = 0
    units: str = ""
    class_names: list[str] = field(default_factory=list)
    time: str | None = None
    footprint: str | None = None
    missed: "Detections | None" = None
    source: dict[str, Any] | None = field(default=None, repr=False)  # A URL may hold a token.

    @classmethod
    def blank(cls, count: int, **fields: Any) -> Self:
        """Objects with no box, score or class."""
        unknown: dict[str, Any] = {
            "boxes": np.full((count, 4), np.nan),
            "scores": np.full(count, np.nan),
            "classes": np.zeros(count, int),
            "class_names": ["ship"],
        }
        return cls(**(unknown | fields))

    def numbers(self, name: str) -> np.ndarray:
        """A field of numbers, with NaN in place of None."""
        value = getattr(self, name)
        return np.full((len(self), *_ARRAYS[name][1]), np.nan) if value is None else value

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> Self:
        index = [index] if isinstance(index, int | np.integer) else index
        arrays = {key: value[index] for key, value in self._arrays().items()}
        return replace(self, **arrays, missed=None)

    def _arrays(self) -> dict[str, Any]:
        return {key: value for key in _ARRAYS if (value := getattr(self, key)) is not None}

    @property
    def middles(self) -> np.ndarray:
        """(M, 2) the centres of the boxes, in pixels."""
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def box_corners(self) -> np.ndarray:
        """(M, 4, 2) in pixels."""
        return self.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]

    def moved(self, factors: Any = (1, 1), shift: Any = (0, 0)) -> Self:
        """In other pixels: x and y times `factors`, plus `shift`."""
        boxes = self.boxes * np.tile(factors, 2) + np.tile(shift, 2)
        return replace(
            self, boxes=boxes, hulls=None if self.hulls is None else self.hulls * factors
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The objects of all `parts`, which are of one image."""
        filled = [part._arrays() for part in parts if len(part)]
        if not filled:
            return parts[0] if parts else cls()
        return replace(parts[0], **{k: np.concatenate([p[k] for p in filled]) for k in filled[0]})

    def to_dict(self) -> dict[str, Any]:
        """Without `source`."""
        arrays = {key: value.tolist() for key, value in self._arrays().items()}
        missed = None if self.missed is None else self.missed.to_dict()
        return vars(self) | arrays | {"missed": missed, "source": None}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        arrays: dict[str, Any] = {
            key: np.array(content[key], dtype).reshape(-1, *shape)
            for key, (dtype, shape) in _ARRAYS.items()
            if content[key] is not None
        }
        arrays["missed"] = content["missed"] and cls.from_dict(content["missed"])
        return cls(**(content | arrays))
