"""An engine is tiles in, detections out. This finds a model's file and the engine for it."""

import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from ..errors import UserError
from ..requirements import MissingTrainingError, need_detectron2
from .description import Description
from .detections import Detections
from .sources import TRAINED, ZOO_PREFIX, fetch, shipped_weights

ENGINES = ("auto", "torch", "openvino", "openvino-int8")
DEFAULT_CONFIG = "ship.yaml"


class Engine(Protocol):
    """`streams` threads may each call it with `batch` tiles at a time."""

    description: Description
    batch: int
    streams: int

    def __call__(self, tiles: Sequence[np.ndarray]) -> list[Detections]:
        """uint8 (H, W, 1 or 3) of any sizes -> what is in each, in its own pixels."""


def locate_model(model: str | Path | None) -> str:
    """The weights behind a file, a URL, a run's folder or the name of a shipped config."""
    name = str(model or DEFAULT_CONFIG)
    if name.endswith(".yaml"):
        return shipped_weights(name)
    return str(Path(name, "model.safetensors")) if Path(name).is_dir() else name


def open_engine(
    model: str | Path | Description | None, name: str, device: str | None, min_score: float | None
) -> Engine:
    """It reports at least the boxes from `min_score` up. None is the model's threshold."""
    if name not in ENGINES or (name.startswith("openvino") and device not in (None, "cpu")):
        raise UserError(f"The engine is '{name}'. Use auto or torch, or on a CPU one of {ENGINES}.")
    source = model if isinstance(model, Description) else locate_model(model)
    if isinstance(source, str):
        path, on_torch = fetch(source), name == "torch" or device not in (None, "cpu")
        if path.suffix.lower() == ".onnx":
            if on_torch:
                raise UserError(
                    f"{path} is ONNX, which runs on a CPU in OpenVINO. Give the weights."
                )
            return _openvino(path, min_score)
        twin = TRAINED / f"{path.stem}{'' if name == 'openvino' else '.int8'}.onnx"
        on_torch = on_torch or (name == "auto" and device is None and _has_gpu())
        if source.startswith(ZOO_PREFIX) and twin.is_file() and not on_torch:
            return _openvino(twin, min_score)
        exported = path.with_name("model.onnx")  # as `c-afbifpn train` leaves it in a run's folder
        of_a_run = path.name == "model.safetensors" and path.with_name("config.yaml").is_file()
        if of_a_run and exported.is_file() and name == "auto" and not on_torch:
            return _openvino(exported, min_score)
        need_detectron2(f"{path.name}, unlike an ONNX file from `c-afbifpn export`,")

    from ..engine.torch_engine import TorchEngine
    from ..weights import Weights, read_weights

    weights = source if isinstance(source, Weights) else read_weights(str(source))
    if not name.startswith("openvino"):
        return TorchEngine(weights, device, weights.threshold if min_score is None else min_score)

    from ..engine.export import exported_once

    return _openvino(exported_once(weights, int8=name.endswith("int8")), min_score)


def _openvino(path: Path, min_score: float | None) -> Engine:
    from .openvino_engine import OpenVinoEngine  # Only here, because it is slow to import.

    return OpenVinoEngine(path, min_score)


def _has_gpu() -> bool:
    """Without a driver's tools there is none, and PyTorch need not be loaded to ask."""
    if not (shutil.which("nvidia-smi") and find_spec("detectron2")):
        return False
    try:
        need_detectron2()
    except MissingTrainingError:
        return False
    import torch

    return torch.cuda.is_available()
