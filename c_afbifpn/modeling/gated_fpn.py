"""RetinaGate as a Detectron2 backbone: SE-ResNet -> FPN -> gated fusion."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, ResNet
from detectron2.modeling.backbone.fpn import LastLevelMaxPool, LastLevelP6P7
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from ..layers import GatedFusion, SqueezeExcite
from .resnet import build_bottom_up
from .timm_backbone import TimmBackbone

FUSED = "fused"


def add_squeeze_excite(bottom_up: ResNet | TimmBackbone, reduction: int = 16) -> None:
    """End each stage with a trainable SE block, also a stage that is frozen."""
    if isinstance(bottom_up, ResNet):
        widths = [stage[-1].out_channels for stage in bottom_up.stages]
    else:
        widths = [shape.channels for shape in bottom_up.output_shape().values()]
    for stage, width in zip(bottom_up.stages, widths, strict=True):
        stage.add_module("se", SqueezeExcite(width, reduction))
        if not isinstance(stage, nn.Sequential):
            stage.register_forward_hook(_excite)


def _excite(stage: Any, _: object, output: Tensor) -> Tensor:
    return stage.se(output)


def subsample_the_top_level(fpn: FPN) -> None:
    """Detectron2's `LastLevelMaxPool` asks for "p5", which a pyramid that ends lower lacks."""
    if isinstance(fpn.top_block, LastLevelMaxPool):
        fpn.top_block.in_feature = fpn._out_features[-2]


class GatedFPN(FPN):
    """Detectron2's FPN, with its arguments and state dict, followed by `fusion`.

    Args:
        extra_map: return the fused map as the feature "fused", as the paper does. Otherwise it is
            resized to each level and added, which keeps the strict pyramid that ROI pooling needs.
        scaled: what is added to each level has a learnt factor for each channel, which starts at 0.
    """

    def __init__(
        self, *, fusion: GatedFusion | None, extra_map: bool, scaled: bool = False, **fpn: Any
    ) -> None:
        super().__init__(**fpn)
        subsample_the_top_level(self)
        self.fusion, self.extra_map = fusion, extra_map
        size = len(self._out_features), fpn["out_channels"]
        scaled = scaled and fusion is not None and not extra_map
        self.scales = nn.Parameter(torch.zeros(size)) if scaled else None
        self.to(memory_format=torch.channels_last)

    def output_shape(self) -> dict[str, ShapeSpec]:
        shapes = super().output_shape()
        return {**shapes, FUSED: next(iter(shapes.values()))} if self.extra_map else shapes

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        pyramid = super().forward(x.contiguous(memory_format=torch.channels_last))
        if self.fusion is None:
            return pyramid
        fused = self.fusion(list(pyramid.values()))
        if self.extra_map:
            return {**pyramid, FUSED: fused}
        for i, (name, level) in enumerate(pyramid.items()):
            part = F.interpolate(fused, size=level.shape[2:], mode="nearest") if i else fused
            if self.scales is None:
                pyramid[name] = level + part
            else:
                pyramid[name] = level.addcmul(part, self.scales[i].to(part.dtype).view(-1, 1, 1))
        return pyramid


@BACKBONE_REGISTRY.register()
def build_se_resnet_gfpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> GatedFPN:
    """The fused map is a feature of its own if `MODEL.RETINANET.IN_FEATURES` lists "fused"."""
    options, channels = cfg.MODEL.RETINAGATE, cfg.MODEL.FPN.OUT_CHANNELS
    dense = cfg.MODEL.META_ARCHITECTURE == "RetinaNet"
    extra_map = dense and FUSED in cfg.MODEL.RETINANET.IN_FEATURES
    if extra_map and not options.FUSION:
        raise UserError(
            f'MODEL.RETINAGATE.FUSION is off, so drop "{FUSED}" from MODEL.RETINANET.IN_FEATURES '
            "and its entry from MODEL.ANCHOR_GENERATOR.SIZES."
        )
    bottom_up = build_bottom_up(cfg, input_shape)
    if options.SE:
        add_squeeze_excite(bottom_up, options.SE_REDUCTION)
    last = cfg.MODEL.FPN.IN_FEATURES[-1]
    top_channels = bottom_up.output_shape()[last].channels
    fusion = GatedFusion(channels, options.GATE_REDUCTION, options.GATE) if options.FUSION else None
    return GatedFPN(
        fusion=fusion,
        extra_map=extra_map,
        scaled=options.SCALE,
        bottom_up=bottom_up,
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=channels,
        norm=cfg.MODEL.FPN.NORM,
        top_block=LastLevelP6P7(top_channels, channels, last) if dense else LastLevelMaxPool(),
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
