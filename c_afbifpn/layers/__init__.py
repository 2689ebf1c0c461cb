"""Plain PyTorch modules. None of them reads a config or imports Detectron2.

Shapes: N images, C channels, H x W cells.
"""

from ..requirements import need_pytorch

need_pytorch()

from .attention import RoutingAttention
from .cfe import CFE
from .conv import ConvNorm
from .deform_conv import DeformConv
from .fusion import AFBiFPNLayer
from .gate import GatedFusion
from .squeeze_excite import SqueezeExcite

__all__ = [
    "CFE",
    "AFBiFPNLayer",
    "ConvNorm",
    "DeformConv",
    "GatedFusion",
    "RoutingAttention",
    "SqueezeExcite",
]
