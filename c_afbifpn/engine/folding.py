"""Rewrites a model for inference on a GPU, so that it makes fewer passes over its maps.

On large images, norms, sums and ReLUs take longer there than the convolutions do.
"""

import copy
from functools import partial
from typing import Any

import torch
from detectron2.modeling.backbone.resnet import BasicBlock, BottleneckBlock
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from ..layers import CFE
from ..modeling.retina_head import LevelHead


def fold_for_inference(model: nn.Module) -> None:
    """For a model in evaluation mode that will be neither trained nor saved."""
    for module in list(model.modules()):
        if isinstance(module, nn.Conv2d) and _has_statistics(getattr(module, "norm", None)):
            _fold(module, module.norm)
            module.norm = None  # type: ignore[assignment]
    for module in list(model.modules()):
        if isinstance(module, BasicBlock | BottleneckBlock) and module.conv1.bias is not None:
            module.forward = partial(_block, module)
        elif isinstance(module, CFE) and module.reduce.norm is None:
            module.branches = nn.ModuleList(map(_branch, module.branches))
        elif isinstance(module, LevelHead) and isinstance(module.cls_subnet[1], nn.ModuleList):
            classes, boxes = _by_level(module.cls_subnet), _by_level(module.bbox_subnet)
            module.forward = partial(_head, module, classes, boxes)  # type: ignore[method-assign]


def _has_statistics(norm: nn.Module | None) -> bool:
    return getattr(norm, "running_var", None) is not None


def _fold(conv: nn.Conv2d, norm: Any, affine: Any = None) -> nn.Conv2d:
    """`affine` has the scale and the shift, if `norm` does not."""
    affine = norm if affine is None else affine
    statistics = norm.running_mean, norm.running_var, norm.eps
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, *statistics, affine.weight, affine.bias
    )
    return conv


def _rectify(conv: Any, x: Tensor, plus: Tensor | None = None) -> Tensor:
    """relu(conv(x) + plus), which cuDNN does in one pass."""
    if not (x.is_cuda and torch.version.cuda):
        return (conv(x) if plus is None else conv(x) + plus).relu_()
    # Autocast does not know these two operators.
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else x.dtype
    x, weight, bias = (t.to(dtype) for t in (x, conv.weight, conv.bias))
    geometry = conv.stride, conv.padding, conv.dilation, conv.groups
    if plus is None:
        return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
    return torch.cudnn_convolution_add_relu(x, weight, plus.to(dtype), 1, bias, *geometry)


class _Rectified(nn.Module):
    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        return _rectify(self.conv, x)


def _branch(layers: Any) -> nn.Module:
    first, _, second, _, last = layers
    return nn.Sequential(_Rectified(first), _Rectified(second), last)


def _block(block: Any, x: Tensor) -> Tensor:
    shortcut = x if block.shortcut is None else block.shortcut(x)
    x = _rectify(block.conv1, x)
    if isinstance(block, BasicBlock):
        return _rectify(block.conv2, x, shortcut)
    return _rectify(block.conv3, _rectify(block.conv2, x), shortcut)


def _by_level(subnet: Any) -> list[nn.Module]:
    """Each level has statistics of its own, so it gets its own copy of the convolutions."""
    pairs = list(zip(subnet[::3], subnet[1::3], strict=True))
    return [
        nn.Sequential(
            *(_Rectified(_fold(copy.deepcopy(conv), norms[level], norms)) for conv, norms in pairs)
        )
        for level in range(len(subnet[1]))
    ]


def _head(
    head: LevelHead, classes: list[nn.Module], boxes: list[nn.Module], features: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    return (
        [head.cls_score(subnet(x)) for subnet, x in zip(classes, features, strict=True)],
        [head.bbox_pred(subnet(x)) for subnet, x in zip(boxes, features, strict=True)],
    )
