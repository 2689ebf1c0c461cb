"""The shared model: one `.safetensors` file that holds all that is needed to use it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
from detectron2.config import CfgNode, get_cfg
from torch import Tensor

from ..atomic import write_file
from ..config_file import merge_layers
from ..config_text import Settings, flatten
from ..errors import UserError
from ..inference.description import KEY, Description


@dataclass
class Weights(Description):
    """Tensors, and what their file says about them.

    Attributes:
        expects: config values that weights from elsewhere were trained with.
        naming: "exact", or for a bare backbone "suffix" or "caffe2".
    """

    state: dict[str, Tensor]
    expects: Settings = field(default_factory=dict)
    naming: str = "exact"

    def config(self) -> CfgNode:
        if self.settings is None or self.classes is None:
            raise UserError(
                f"{self.source} holds no config and no class names. Give the model.safetensors of "
                "a run; `train_net.py --eval-only MODEL.WEIGHTS FILE` writes one for any weights."
            )
        return merge_layers([(self.source, self.settings)])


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
    for key in ("OUTPUT_DIR", "MODEL.DEVICE", "TEST.AUG.ENABLED"):
        settings.pop(key, None)
    if not cfg.MODEL.WEIGHTS.startswith(("hf://", "detectron2://", "c_afbifpn://")):
        settings.pop("MODEL.WEIGHTS", None)
    for key in ("DATASETS.TRAIN", "DATASETS.TEST"):
        settings[key] = [portable_name(name) for name in settings.get(key, ())]
    return json.loads(json.dumps(settings))


def write_shared(weights: Weights, path: str | Path) -> None:
    tensors = {key: tensor.cpu().contiguous().clone() for key, tensor in weights.state.items()}
    write_file(path, safetensors.torch.save(tensors, {KEY: weights.header()}))
