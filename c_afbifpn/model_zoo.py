"""Our configs and trained models by name, with the functions of `detectron2.model_zoo`."""

from .requirements import need_detectron2

need_detectron2()

from detectron2.config import CfgNode
from torch import nn

from .config_file import load_config
from .config_text import zoo_config
from .inference.sources import shipped_weights
from .modeling.build import build_detector
from .weights import load_weights, read_weights


def get_config_file(config_path: str) -> str:
    """The file of a config such as "SSDD/ship_lite.yaml"."""
    return str(zoo_config(config_path))


def get_checkpoint_url(config_path: str) -> str:
    """The trained weights of a config, in a form that `DetectionCheckpointer` loads."""
    return shipped_weights(config_path)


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
