"""What a model's file says about it, in the same JSON whether it is safetensors, `.pth` or ONNX."""

import json
from dataclasses import dataclass, field
from typing import Any

from ..errors import UserError
from ..scenes.scaling import BACKGROUND, RULES

FORMAT_VERSION = 1
KEY = "c_afbifpn"
HULLS = "hulls"  # the value in a ship model's graph that holds them
MIN_SCORE = "min_score"  # the constant in a ship model's graph below which no score is wanted
DEFAULT_THRESHOLD = 0.5
# A stored config leaves out Detectron2's defaults, and lacks keys that were added after it.
_DEFAULTS = {
    "INPUT.MIN_SIZE_TEST": 800,
    "INPUT.MAX_SIZE_TEST": 1333,
    "INPUT.SCALING": BACKGROUND,
    "INPUT.PIXEL_METRES": (),
}


@dataclass(kw_only=True)
class Description:
    """
    Attributes:
        settings: the config of a model of ours, by dotted key.
        int8: whether INT8 inference was measured to cost this model under 1 AP.
    """

    source: str = "the weights"
    classes: list[str] | None = None
    settings: dict[str, Any] | None = None
    threshold: float = DEFAULT_THRESHOLD
    scores: dict[str, Any] = field(default_factory=dict)
    int8: bool = False

    def setting(self, key: str) -> Any:
        return (_DEFAULTS | (self.settings or {}))[key]

    @property
    def finds_ships(self) -> bool:
        """Whether what is known of ships may be used: that they are bright, and how long."""
        radar = self.setting("INPUT.MODALITY") == "sar"
        return radar and [name.lower() for name in self.classes or ()] == ["ship"]

    @property
    def measures_hulls(self) -> bool:
        settings = self.settings or {}
        ship_model = settings.get("MODEL.META_ARCHITECTURE") == "ShipDetector"
        return ship_model and settings.get("MODEL.SHIP.HULLS", True)

    def header(self) -> str:
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "config": self.settings,
                "classes": self.classes,
                "pixel_scaling": self.setting("INPUT.SCALING"),
                "threshold": self.threshold,
                "scores": self.scores,
                "int8": self.int8,
            }
        )


def parse_header(header: str, source: str) -> dict[str, Any]:
    """The fields of a `Description`."""
    content = json.loads(header)
    if content["format_version"] > FORMAT_VERSION or content["pixel_scaling"] not in RULES:
        raise UserError(f"{source} comes from a newer c_afbifpn. Upgrade to read it.")
    return {
        "source": source,
        "classes": list(map(str, content["classes"])),
        "settings": dict(content["config"]),
        "threshold": float(content["threshold"]),
        "scores": content["scores"],
        "int8": bool(content["int8"]),
    }
