"""Detectron2's ResNet, with the same state dict, whose frozen norms fold into the convolutions."""

from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import ResNet, build_resnet_backbone

from ..errors import UserError
from ..layers import ConvNorm
from .stock_loading import check_stock_weights
from .timm_backbone import TimmBackbone


def build_bottom_up(cfg: CfgNode, input_shape: ShapeSpec) -> ResNet | TimmBackbone:
    """The ResNet of `MODEL.RESNETS`, frozen as `MODEL.BACKBONE.FREEZE_AT` says, or timm's."""
    check_stock_weights(cfg)
    stages, wanted = cfg.MODEL.RESNETS.OUT_FEATURES, cfg.MODEL.FPN.IN_FEATURES
    if not wanted or not set(wanted) <= set(stages):
        raise UserError(
            f"MODEL.FPN.IN_FEATURES is {wanted}. It must name ResNet stages, all of them among "
            f"MODEL.RESNETS.OUT_FEATURES, which is {stages}."
        )
    if cfg.MODEL.TIMM:
        return TimmBackbone(cfg.MODEL.TIMM, stages, cfg.MODEL.RESNETS.NORM == "FrozenBN")
    if cfg.MODEL.RESNETS.DEPTH < 50:
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.RESNETS.RES2_OUT_CHANNELS = 64  # the only width that these depths have
    resnet = build_resnet_backbone(cfg, input_shape)
    for block in list(resnet.modules()):
        for name, conv in list(block.named_children()):
            if isinstance(conv, Conv2d) and conv.norm is not None:
                folding = ConvNorm(
                    conv.in_channels,
                    conv.out_channels,
                    conv.kernel_size,
                    conv.norm,
                    stride=conv.stride[0],
                    dilation=conv.dilation[0],
                    groups=conv.groups,
                )
                folding.weight = conv.weight
                setattr(block, name, folding)
    return resnet
