"""The attention-fusion BiFPN: Eq. 11-16 of the C-AFBiFPN paper, for any number of levels.

Departure: as in BiFPN (Tan et al., CVPR 2020), a separable convolution follows each weighted sum
unless it is switched off. The equations show none.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .conv import ConvNorm, NormFactory

EPSILON = 1e-4


class FusionNode(nn.Module):
    """A normalised, non-negative weighted sum of maps, at the size of the first."""

    def __init__(self, inputs: int, channels: int, conv: bool, norm: NormFactory) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(inputs))
        self.conv = nn.Sequential()
        if conv:
            depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
            nn.init.kaiming_uniform_(depthwise.weight, a=1)
            pointwise = ConvNorm(channels, channels, 1, norm(channels))
            self.conv.extend([nn.SiLU(inplace=True), depthwise, pointwise])

    def forward(self, *maps: Tensor, coarser: Tensor | None = None) -> Tensor:
        """`maps` are (N, C, H, W). `coarser` takes the last weight, and is enlarged."""
        weights = self.weights.relu()
        weights = (weights / (weights.sum() + EPSILON)).to(maps[0].dtype)
        if coarser is None:
            total, maps = maps[-1] * weights[-1], maps[:-1]
        else:
            total = F.interpolate(coarser * weights[-1], size=maps[0].shape[2:], mode="nearest")
        for i, x in enumerate(maps):
            total = total.addcmul_(x, weights[i])
        return self.conv(total)


class AFBiFPNLayer(nn.Module):
    """One top-down and one bottom-up pass over a pyramid, finest level first.

    Args:
        attention: builds the module that follows each intermediate top-down node, from the
            channel count. `nn.Identity` gives a plain BiFPN.
    """

    def __init__(
        self,
        channels: int,
        levels: int,
        attention: Callable[[int], nn.Module] = nn.Identity,
        conv: bool = True,
        norm: NormFactory = nn.BatchNorm2d,
    ) -> None:
        super().__init__()
        if levels < 2:
            raise ValueError(f"A BiFPN needs at least two levels, not {levels}.")
        inner = range(levels - 2)
        self.top_down = nn.ModuleList(FusionNode(2, channels, conv, norm) for _ in inner)
        self.attention = nn.ModuleList(attention(channels) for _ in inner)
        self.outputs = nn.ModuleList(
            FusionNode(inputs, channels, conv, norm) for inputs in [2, *(3 for _ in inner), 2]
        )

    def forward(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Each level is (N, C, H, W), with half the H and W of the one before, rounded up."""
        above, attended = pyramid[-1], {}
        for i in range(len(pyramid) - 2, 0, -1):
            fused = self.top_down[i - 1](pyramid[i], coarser=above)  # Eq. 12, 14
            above = attended[i] = self.attention[i - 1](fused)
        outputs = [self.outputs[0](pyramid[0], coarser=above)]  # Eq. 16
        for i in range(1, len(pyramid)):
            below = F.max_pool2d(outputs[-1], 2, ceil_mode=True)
            beside = [attended[i]] if i in attended else []
            outputs.append(self.outputs[i](pyramid[i], *beside, below))  # Eq. 15, 13, 11
        return outputs
