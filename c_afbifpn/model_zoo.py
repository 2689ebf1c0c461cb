"""Our configs and trained models by name, with the functions of `detectron2.model_zoo`."""

from pathlib import Path

from detectron2.config import CfgNode
from torch import nn

from .config_file import CONFIGS, find_config, load_config
from .errors import UserError
from .modeling.build import build_detector
from .weights import load_weights, read_weights
from .weights.sources import TRAINED, ZOO_PREFIX

DEFAULT_MODEL = "SSDD/ship_lite.yaml"


def get_config_file(config_path: str) -> str:
    """The file of a config such as "SSDD/ship_lite.yaml"."""
    path = CONFIGS / config_path
    return str(path if path.is_file() else find_config(config_path))


def get_checkpoint_url(config_path: str) -> str:
    """The trained weights of a config, in a form that `DetectionCheckpointer` loads."""
    path = Path(get_config_file(config_path))
    name = f"{path.stem}.safetensors"
    if not path.is_relative_to(CONFIGS) or not (TRAINED / name).is_file():
        raise UserError(
            f"No trained weights ship for {config_path}. Train them with "
            f"`python train_net.py --config-file {config_path}`, which writes model.safetensors."
        )
    return ZOO_PREFIX + name


def get_config(config_path: str, trained: bool = False) -> CfgNode:
    """With `trained`, `MODEL.WEIGHTS` are the trained weights and not the starting ones."""
    cfg = load_config(get_config_file(config_path))
    if trained:
        cfg.MODEL.WEIGHTS = get_checkpoint_url(config_path)
    return cfg


def get(config_path: str, trained: bool = False, device: str | None = None) -> nn.Module:
    """The model with its weights, in training mode."""
    cfg = get_config(config_path, trained)
    cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
    model = build_detector(cfg)
    if cfg.MODEL.WEIGHTS:
        load_weights(model, cfg, read_weights(cfg.MODEL.WEIGHTS), whole=trained)
    return model
