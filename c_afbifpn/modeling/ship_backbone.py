"""The ship model's backbone: four small stages, added back top-down into one map at stride 4."""

from collections.abc import Sequence
from itertools import pairwise

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers.residual import conv_norm, conv_relu, halving_stage
from .stock_loading import check_stock_weights


class ShipBackbone(Backbone):
    """(N, C, H, W) -> {"p2": (N, channels[0], H / 4, W / 4)}"""

    def __init__(self, in_channels: int, channels: Sequence[int]) -> None:
        super().__init__()
        first = channels[0]
        self.stem = nn.Sequential(conv_relu(in_channels, first, 8, 4), conv_relu(first, first))
        self.down = nn.ModuleList(halving_stage(a, b) for a, b in pairwise(channels))
        self.narrow = nn.ModuleList(conv_norm(b, a, 1) for a, b in pairwise(channels))
        self.up = nn.ModuleList(conv_relu(a, a) for a in channels[:-1])
        self._out_features = ["p2"]
        self._out_feature_channels, self._out_feature_strides = {"p2": first}, {"p2": 4}

    @property
    def size_divisibility(self) -> int:
        return 4 * 2 ** len(self.down)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        x, skips = self.stem(images), []
        for stage in self.down:
            skips.append(x)
            x = stage(x)
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = up(skips.pop() + F.interpolate(narrow(x), scale_factor=2.0))
        return {"p2": x}


@BACKBONE_REGISTRY.register()
def build_ship_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ShipBackbone:
    check_stock_weights(cfg)
    return ShipBackbone(input_shape.channels, cfg.MODEL.SHIP.CHANNELS)
