"""Says what to do before Detectron2's own checkpointer fails on a `.safetensors` file."""

import os
import shlex
import warnings

import torch
from detectron2.config import CfgNode

from ..errors import UserError


def check_stock_weights(cfg: CfgNode) -> None:
    """For builders, which are all of ours that `DefaultPredictor` runs before it loads weights."""
    path = cfg.MODEL.WEIGHTS
    if not (path.endswith(".safetensors") and os.path.isfile(path)):
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.load(path, map_location="cpu", weights_only=True)  # as that checkpointer will
    except Exception:  # To a PyTorch that does not know the format, it is a damaged pickle.
        output = path.removesuffix("safetensors") + "pth"
        raise UserError(
            f"Detectron2's checkpointer cannot read {path}. Run `c-afbifpn export --model "
            f"{shlex.quote(path)} --output {shlex.quote(output)}`, and set MODEL.WEIGHTS to that."
        ) from None
