"""Carries a detector's last layers over to other classes, by name."""

import re
from dataclasses import replace

import torch
from torch import Tensor

from .shared import Weights


def for_classes(weights: Weights, classes: list[str]) -> Weights:
    """A class that the model knows keeps its rows. A new one starts as the mean of all of them."""
    known = [name.casefold() for name in weights.classes or ()]
    if not known or weights.classes == classes:
        return weights
    mixing = torch.full((len(classes), len(known)), 1 / len(known))
    for row, name in zip(mixing, map(str.casefold, classes), strict=True):
        if name in known:
            row.zero_()[known.index(name)] = 1
    cfg, state = weights.config(), dict(weights.state)

    def mixed(tensor: Tensor, anchors: int = 1) -> Tensor:
        """The first axis counts through the anchors, then the classes, then their values."""
        rows = tensor.float().reshape(anchors, len(known), -1)
        return (mixing @ rows).reshape(-1, *tensor.shape[1:])

    for key, tensor in weights.state.items():
        if re.search(r"box_predictor\.(\d\.)?cls_score\.", key):  # The last row is background.
            state[key] = torch.cat([mixed(tensor[:-1]), tensor[-1:].float()])
        elif re.search(r"box_predictor\.(\d\.)?bbox_pred\.", key):
            state[key] = tensor if cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG else mixed(tensor)
        elif re.search(r"^head\..*cls_score\.|^refiner\.classifier\.", key):
            state[key] = mixed(tensor, len(tensor) // len(known))
    return replace(weights, state=state, classes=classes)
