"""C-AFBiFPN as a Detectron2 backbone: ResNet -> one CFE a level -> attention-fusion BiFPN."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec, get_norm
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers import CFE, AFBiFPNLayer, ConvNorm, RoutingAttention
from ..layers.conv import NormFactory
from .resnet import build_bottom_up

_PAPER_LAYER = partial(AFBiFPNLayer, attention=RoutingAttention)


class AFBiFPN(Backbone):
    """Maps (N, 3, H, W) to {"p2": (N, C, H / 4, W / 4), ...}, named after the strides.

    One more level, the top one subsampled, follows the fused ones, as in Detectron2's FPN.

    Args:
        in_features: the outputs of `bottom_up` to use, finest first.
        lateral: builds the module that takes each of them from its width to `out_channels`.
        layer: builds one fusion pass, from the width and the number of levels.
        extra_levels: levels to add above the last input, by strided convolutions, before fusion.
        zoom: a power of 2 to enlarge the input by. Small objects then get finer maps.
    """

    def __init__(
        self,
        bottom_up: Backbone,
        in_features: Sequence[str],
        out_channels: int,
        lateral: Callable[[int, int], nn.Module] = CFE,
        layer: Callable[[int, int], nn.Module] = _PAPER_LAYER,
        repeats: int = 1,
        extra_levels: int = 0,
        norm: NormFactory = nn.BatchNorm2d,
        zoom: int = 1,
    ) -> None:
        super().__init__()
        shapes = [bottom_up.output_shape()[name] for name in in_features]
        levels = len(shapes) + extra_levels
        self.bottom_up, self.in_features, self.zoom = bottom_up, tuple(in_features), zoom
        self.laterals = nn.ModuleList(lateral(shape.channels, out_channels) for shape in shapes)
        self.extras = nn.ModuleList(
            ConvNorm(out_channels, out_channels, 3, norm(out_channels), stride=2)
            for _ in range(extra_levels)
        )
        self.layers = nn.ModuleList(layer(out_channels, levels) for _ in range(repeats))
        first = int(math.log2(shapes[0].stride // zoom))
        self._out_feature_strides = {f"p{i}": 2**i for i in range(first, first + levels + 1)}
        self._out_features = list(self._out_feature_strides)
        self._out_feature_channels = dict.fromkeys(self._out_features, out_channels)
        self._size_divisibility = max(shapes[-1].stride, 32)
        self.to(memory_format=torch.channels_last)

    @property
    def size_divisibility(self) -> int:
        return self._size_divisibility

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        if self.zoom > 1:
            x = F.interpolate(x, scale_factor=float(self.zoom), mode="bilinear")
        stages = self.bottom_up(x.contiguous(memory_format=torch.channels_last))
        pairs = zip(self.laterals, self.in_features, strict=True)
        pyramid = [lateral(stages.pop(name)) for lateral, name in pairs]
        for extra in self.extras:
            pyramid.append(extra(pyramid[-1]))
        for layer in self.layers:
            pyramid = layer(pyramid)
        return dict(zip(self._out_features, [*pyramid, pyramid[-1][:, :, ::2, ::2]], strict=True))


@BACKBONE_REGISTRY.register()
def build_resnet_afbifpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> AFBiFPN:
    """Fuses every level up to the highest that the ROI heads, or RetinaNet's head, read."""
    neck = cfg.MODEL.AFBIFPN
    cfe, routing = neck.CFE, neck.ATTENTION
    norm = partial(_norm, neck.NORM)

    def lateral(in_channels: int, channels: int) -> nn.Module:
        if cfe.ENABLED:
            return CFE(
                in_channels, channels, cfe.BRANCH_CHANNELS, cfe.DILATIONS, norm, cfe.ZERO_START
            )
        return ConvNorm(in_channels, channels, 1, norm(channels))

    def attention(channels: int) -> nn.Module:
        if not routing.ENABLED:
            return nn.Identity()
        return RoutingAttention(
            channels,
            routing.REGION_SIZE,
            routing.NUM_REGIONS,
            routing.TOPK,
            routing.HEAD_CHANNELS,
            routing.LCE_KERNEL,
            routing.PRE_NORM,
            routing.RESIDUAL,
            routing.OWN_REGION,
        )

    bottom_up = build_bottom_up(cfg, input_shape)
    in_features = cfg.MODEL.FPN.IN_FEATURES
    last = int(math.log2(bottom_up.output_shape()[in_features[-1]].stride // neck.ZOOM))
    head = (
        cfg.MODEL.RETINANET if cfg.MODEL.META_ARCHITECTURE == "RetinaNet" else cfg.MODEL.ROI_HEADS
    )
    top = max([last, *(level for level in range(10) if f"p{level}" in head.IN_FEATURES)])
    return AFBiFPN(
        bottom_up,
        in_features,
        cfg.MODEL.FPN.OUT_CHANNELS,
        lateral,
        partial(AFBiFPNLayer, attention=attention, conv=neck.NODE_CONV, norm=norm),
        repeats=neck.NUM_REPEATS,
        extra_levels=top - last,
        norm=norm,
        zoom=neck.ZOOM,
    )


def _norm(name: str, channels: int) -> nn.Module | None:
    """Detectron2's norms. Its 32 groups do not divide the width of every CFE branch."""
    if name == "GN":
        return nn.GroupNorm(math.gcd(32, channels), channels)
    return get_norm(name, channels)
