"""The shared model: one `.safetensors` file that holds all that is needed to use it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from detectron2.config import CfgNode, get_cfg
from torch import Tensor

from ..atomic import write_file
from ..config_file import Settings, flatten, merge_layers
from ..data.scaling import RULE
from ..errors import UserError

FORMAT_VERSION = 1
KEY = "c_afbifpn"
DEFAULT_THRESHOLD = 0.5


@dataclass
class Weights:
    """Tensors, and what their file says about them.

    Attributes:
        settings: the config of a model of ours.
        int8: whether INT8 inference was measured to cost this model under 1 AP.
        expects: config values that weights from elsewhere were trained with.
        naming: "exact", or for a bare backbone "suffix" or "caffe2".
    """

    state: dict[str, Tensor]
    source: str = "the weights"
    classes: list[str] | None = None
    settings: Settings | None = None
    threshold: float = DEFAULT_THRESHOLD
    scores: dict[str, Any] = field(default_factory=dict)
    int8: bool = False
    expects: Settings = field(default_factory=dict)
    naming: str = "exact"

    def config(self) -> CfgNode:
        if self.settings is None or self.classes is None:
            raise UserError(
                f"{self.source} holds no config and no class names. Give the model.safetensors of "
                "a run; `train_net.py --eval-only MODEL.WEIGHTS FILE` writes one for any weights."
            )
        return merge_layers([(self.source, self.settings)])

    def header(self) -> str:
        """JSON for all but the tensors."""
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "config": self.settings,
                "classes": self.classes,
                "pixel_scaling": RULE,
                "threshold": self.threshold,
                "scores": self.scores,
                "int8": self.int8,
            }
        )

    @classmethod
    def from_header(cls, state: dict[str, Tensor], header: str, source: str) -> "Weights":
        content = json.loads(header)
        if content["format_version"] > FORMAT_VERSION or content["pixel_scaling"] != RULE:
            raise UserError(f"{source} comes from a newer c_afbifpn. Upgrade to read it.")
        classes, settings = list(map(str, content["classes"])), dict(content["config"])
        threshold, int8 = float(content["threshold"]), bool(content["int8"])
        return cls(state, source, classes, settings, threshold, content["scores"], int8)


def portable_name(dataset: str) -> str:
    """A data set's name without the folders above it."""
    return dataset.replace("\\", "/").replace("/:", ":").rpartition("/")[2]


def portable_settings(cfg: CfgNode) -> Settings:
    """`cfg` without this machine's paths and device.

    Detectron2's keys are left out where they have its defaults, because its versions differ in
    which keys they have.
    """
    stock = dict(flatten(get_cfg()))
    settings = {k: v for k, v in flatten(cfg) if k not in stock or stock[k] != v}
    for key in ("OUTPUT_DIR", "MODEL.DEVICE"):
        settings.pop(key, None)
    if not cfg.MODEL.WEIGHTS.startswith(("hf://", "detectron2://", "c_afbifpn://")):
        settings.pop("MODEL.WEIGHTS", None)
    for key in ("DATASETS.TRAIN", "DATASETS.TEST"):
        settings[key] = [portable_name(name) for name in settings.get(key, ())]
    return json.loads(json.dumps(settings))


def write_shared(weights: Weights, path: str | Path) -> None:
    tensors = {key: tensor.cpu().contiguous().clone() for key, tensor in weights.state.items()}
    write_file(path, safetensors.torch.save(tensors, {KEY: weights.header()}))
