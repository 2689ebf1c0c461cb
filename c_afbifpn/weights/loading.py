"""Puts weights into a model, and refuses those that would load cleanly and perform badly."""

import re
from collections.abc import Collection

from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config_text import flatten
from ..errors import UserError
from .reading import resnet_name
from .shared import Weights

# Keys that change what weights compute without changing any tensor's shape.
_INPUT_KEYS = r"INPUT\.FORMAT|MODEL\.PIXEL_|.*STRIDE_IN_1X1"
_MEANING_KEYS = (
    rf"{_INPUT_KEYS}|INPUT\.(MODALITY|SCALING)|MODEL\.(ANCHOR_GENERATOR|RETINAGATE)\."
    r"|MODEL\.AFBIFPN\.(?!CFE\.ZERO_START)"
    r"|.*(BBOX_REG_WEIGHTS|IN_FEATURES|RES5_DILATION|FUSE_TYPE|POOLER_TYPE)"
)
_PRETRAINED = r"((stem|res\d\.\d+)\.\w+|\.timm\.(?!.*\.se\.(squeeze|excite)).*)\.weight$"
# Old checkpoints hold these, and models now compute them.
_DERIVED = ("pixel_mean", "pixel_std", "cell_anchors", "num_batches_tracked")


def load_weights(
    model: nn.Module, cfg: CfgNode, weights: Weights, whole: bool, chosen: Collection[str] = ()
) -> bool:
    """Load `weights` into the `model` that `cfg` describes, and tell whether they fill it.

    Args:
        whole: the weights must be this very model. Otherwise they must cover its ResNet, and the
            parts that they do not fit keep their random start.
        chosen: keys that the user set on purpose, which may differ from the weights' own.
    """
    own, state = model.state_dict(), _named_for(model, weights)
    fitting = {k: v for k, v in state.items() if k in own and v.shape == own[k].shape}
    missing = [k for k in own if k not in fitting and not any(word in k for word in _DERIVED)]
    unused = [k for k in state if k not in own and not any(word in k for word in _DERIVED)]
    if not whole:
        needed = [k for k in missing if re.search(_PRETRAINED, k)]
        if not any(tensor.ndim > 1 for tensor in fitting.values()):
            needed = needed or missing
        if needed and cfg.MODEL.META_ARCHITECTURE == "ShipDetector":
            raise UserError(
                f"{weights.source} is no ship model. Start from c_afbifpn://ship.safetensors."
            )
        if needed and cfg.MODEL.TIMM:
            raise UserError(
                f"{weights.source} does not fit timm's {cfg.MODEL.TIMM}. Set MODEL.WEIGHTS to that "
                "model's file, as in hf://timm/efficientnet_b0.ra_in1k/model.safetensors."
            )
        if needed:
            raise UserError(
                f"{weights.source} does not fit this ResNet-{cfg.MODEL.RESNETS.DEPTH}: it lacks "
                f"{_summary(needed)}. Set MODEL.WEIGHTS and MODEL.RESNETS.DEPTH to match."
            )
    elif missing or unused:
        fault = (
            f"leaves {_summary(missing)} unloaded" if missing else f"also has {_summary(unused)}"
        )
        raise UserError(
            f"{weights.source} {fault}, so it is not the model of this config. "
            "Set MODEL.WEIGHTS to weights that were trained with this config."
        )
    if broken := [k for k, v in fitting.items() if not v.isfinite().all()]:
        raise UserError(f"{weights.source} has NaN or infinite values in {_summary(broken)}.")
    _check_settings(cfg, weights, _MEANING_KEYS if whole else _INPUT_KEYS, chosen)
    model.load_state_dict({**own, **fitting})
    return not missing


def _named_for(model: nn.Module, weights: Weights) -> dict[str, Tensor]:
    state, prefix = weights.state, "backbone.bottom_up.timm."
    timm = [key.removeprefix(prefix) for key in model.state_dict() if key.startswith(prefix)]
    if timm and not any(key.startswith(prefix) for key in state):  # timm's own file
        own = {resnet_name(key): key for key in timm}  # A ResNet's was renamed as it was read.
        return {prefix + own.get(key, key): tensor for key, tensor in state.items()}
    if weights.naming == "exact":
        return state
    if weights.naming == "caffe2":
        state, _ = convert_c2_detectron_names(state)
    names = {}
    for key in model.state_dict():
        parts = key.split(".")
        suffixes = (".".join(parts[i:]) for i in range(len(parts)))
        if match := next((suffix for suffix in suffixes if suffix in state), None):
            names[match] = key
    return {names.get(key, key): tensor for key, tensor in state.items()}


def _check_settings(cfg: CfgNode, weights: Weights, pattern: str, chosen: Collection[str]) -> None:
    resnet, current = cfg.MODEL.RESNETS, dict(flatten(cfg))
    wanted = dict(weights.expects)
    if weights.settings is not None:
        wanted = {k: v for k, v in flatten(weights.config()) if re.match(pattern, k)}
    elif resnet.NUM_GROUPS > 1 or resnet.NORM == "GN":  # The zoo's own exceptions
        wanted = {k: v for k, v in wanted.items() if k == "INPUT.FORMAT"}
    if resnet.DEPTH < 50:
        wanted.pop("MODEL.RESNETS.STRIDE_IN_1X1", None)
    wrong = {k: v for k, v in wanted.items() if k not in chosen and _text(current[k]) != _text(v)}
    if wrong:
        options = " ".join(f'{key} "{value}"' for key, value in wrong.items())
        raise UserError(f"{weights.source} was trained with other settings. Add: {options}")


def _text(value: object) -> str:
    """The same for a list and a tuple, and for 8 and 8.0."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _summary(keys: list[str]) -> str:
    parts = list(
        dict.fromkeys(".".join(key.split(".")[:3]).removesuffix(".weight") for key in keys)
    )
    return ", ".join(parts[:3]) + (f" and {len(parts) - 3} more parts" if len(parts) > 3 else "")
