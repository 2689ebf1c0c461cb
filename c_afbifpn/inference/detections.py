"""What was found in one image."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

_ARRAYS = {
    "boxes": (float, (4,)),
    "scores": (float, ()),
    "classes": (int, ()),
    "centres": (float, (2,)),
    "corners": (float, (4, 2)),
    "metres": (float, (2,)),
}


@dataclass
class Detections:
    """M objects, best first. The last four fields are None where the file does not tell.

    Attributes:
        units: how the pixels were read.
        boxes: (M, 4) xmin, ymin, xmax, ymax, 0-based and continuous, in the input's pixels.
        classes: (M,) positions in `class_names`.
        centres: (M, 2) longitude and latitude on WGS 84.
        corners: (M, 4, 2) the same for the corners of each box.
        metres: (M, 2) the width and height of each box on the ground.
        time: of the acquisition, in ISO 8601.
    """

    image: str
    width: int
    height: int
    units: str
    class_names: list[str]
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    centres: np.ndarray | None = None
    corners: np.ndarray | None = None
    metres: np.ndarray | None = None
    time: str | None = None

    def __len__(self) -> int:
        return len(self.boxes)

    def to_dict(self) -> dict[str, Any]:
        return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in asdict(self).items()}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Detections":
        arrays: dict[str, Any] = {
            key: np.array(content[key], dtype).reshape(-1, *shape)
            for key, (dtype, shape) in _ARRAYS.items()
            if content[key] is not None
        }
        return cls(**(content | arrays))
