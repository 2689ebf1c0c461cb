"""Backbones and heads. Importing this package adds them to Detectron2's registries."""

from ..requirements import need_detectron2

need_detectron2()

from .afbifpn import AFBiFPN, build_resnet_afbifpn_backbone
from .gated_fpn import GatedFPN, build_se_resnet_gfpn_backbone
from .roi_heads import RowCascadeROIHeads, RowROIHeads
from .rotated_rpn import NearRRPN
from .rpn import SparseRPN
from .ship_backbone import ShipBackbone, build_ship_backbone
from .ship_detector import ShipDetector

__all__ = [
    "AFBiFPN",
    "GatedFPN",
    "NearRRPN",
    "RowCascadeROIHeads",
    "RowROIHeads",
    "ShipBackbone",
    "ShipDetector",
    "SparseRPN",
    "build_resnet_afbifpn_backbone",
    "build_se_resnet_gfpn_backbone",
    "build_ship_backbone",
]
