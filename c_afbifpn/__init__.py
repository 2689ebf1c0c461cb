"""Ship detection in SAR scenes, and C-AFBiFPN and RetinaGate for Detectron2.

Where Detectron2 is installed, importing this registers the models and the data sets.
"""

import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from .requirements import MissingTrainingError

__version__ = "0.6.0"
__all__ = [
    "Detector",
    "add_c_afbifpn_config",
    "match",
    "model_zoo",
    "modeling",
    "read_detections",
    "register_dataset",
    "write_detections",
]

_HOMES = {
    "Detector": "inference",
    "add_c_afbifpn_config": "config",
    "match": "maritime.matching",
    "read_detections": "outputs.reading",
    "register_dataset": "data",
    "write_detections": "inference",
}
_REGISTERING = ("modeling", "data", "weights", "model_zoo")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name in (*_REGISTERING, "inference", "layers"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


# Our own commands import what they need: PyTorch takes longer to load than a scene to search.
if Path(sys.argv[0]).stem != "c-afbifpn" and "c_afbifpn.cli" not in sys.orig_argv:
    with suppress(MissingTrainingError):
        for _name in _REGISTERING:
            __getattr__(_name)
