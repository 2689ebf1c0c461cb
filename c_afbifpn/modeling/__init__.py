"""Backbones and heads. Importing this package adds them to Detectron2's registries."""

from .afbifpn import AFBiFPN, build_resnet_afbifpn_backbone
from .gated_fpn import GatedFPN, build_se_resnet_gfpn_backbone
from .roi_heads import RowCascadeROIHeads, RowROIHeads
from .rpn import SparseRPN

__all__ = [
    "AFBiFPN",
    "GatedFPN",
    "RowCascadeROIHeads",
    "RowROIHeads",
    "SparseRPN",
    "build_resnet_afbifpn_backbone",
    "build_se_resnet_gfpn_backbone",
]
