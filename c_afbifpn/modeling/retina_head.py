"""Detectron2's RetinaNet head, with the same weights and results, and faster batch norms."""

import math
from typing import Any

from detectron2.modeling.meta_arch.retinanet import RetinaNetHead
from torch import Tensor, nn
from torch.nn import functional as F


class LevelHead(nn.Module):
    """Gives each norm its level, and applies the shared scale and shift inside the norm.

    The stock norms count their calls to know the level, which goes wrong between threads, and
    take two more passes over each map, in float32.

    Args:
        group_norm: put one after each convolution of a head that has no norm.
    """

    def __init__(self, stock: RetinaNetHead, group_norm: bool = False) -> None:
        super().__init__()
        self.cls_subnet, self.bbox_subnet = stock.cls_subnet, stock.bbox_subnet
        self.cls_score, self.bbox_pred = stock.cls_score, stock.bbox_pred
        for subnet in (self.cls_subnet, self.bbox_subnet) if group_norm else ():
            for i in range(len(subnet) - 1, 0, -2):
                channels = subnet[i - 1].out_channels
                subnet.insert(i, nn.GroupNorm(math.gcd(32, channels), channels))

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        logits, deltas = [], []
        for level, x in enumerate(features):
            logits.append(self.cls_score(_run(self.cls_subnet, x, level)))
            deltas.append(self.bbox_pred(_run(self.bbox_subnet, x, level)))
        return logits, deltas


def _run(subnet: nn.Sequential, x: Tensor, level: int) -> Tensor:
    for layer in subnet:
        x = _normalise(layer, x, level) if isinstance(layer, nn.ModuleList) else layer(x)
    return x


def _normalise(norms: Any, x: Tensor, level: int) -> Tensor:
    norm = norms[level]
    if norm.training and isinstance(norm, nn.SyncBatchNorm):
        return norms(x)
    learning = norm.training and x[:, 0].numel() > 1  # A single cell has no variance.
    statistics = norm.running_mean, norm.running_var
    return F.batch_norm(x, *statistics, norms.weight, norms.bias, learning, norm.momentum, norm.eps)
