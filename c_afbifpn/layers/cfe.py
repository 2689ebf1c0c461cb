"""Convolutional feature enhancement: Eq. 1-4 of the C-AFBiFPN paper.

The paper gives the kernels alone. Here every convolution has a norm, and a ReLU follows all but
the last of each branch and the shortcut. The four 1x1 convolutions run as one.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .conv import ConvNorm, NormFactory
from .deform_conv import DeformConv


def split_in_three(channels: int) -> tuple[int, int, int]:
    """Branch widths that sum to `channels`, in multiples of 8 where it is wide enough."""
    third = channels // 24 * 8 or channels // 3
    return channels - 2 * third, third, third


class CFE(nn.Module):
    """(N, in_channels, H, W) -> (N, out_channels, H, W).

    Args:
        zero_start: the branches start at zero, so that the block starts as its shortcut.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        branch_channels: Sequence[int] = (),
        dilations: Sequence[int] = (3, 5),
        norm: NormFactory = nn.BatchNorm2d,
        zero_start: bool = False,
    ) -> None:
        super().__init__()
        widths = tuple(branch_channels) or split_in_three(out_channels)
        if len(widths) != 3 or sum(widths) != out_channels or len(dilations) != 2:
            raise ValueError(
                f"A CFE needs three branch widths that sum to {out_channels} and two dilations, "
                f"not {widths} and {tuple(dilations)}."
            )
        self.widths = [*widths, out_channels]
        self.reduce = ConvNorm(in_channels, 2 * out_channels, 1, norm(2 * out_channels))

        def branch(kernel: tuple[int, int], last: ConvNorm) -> nn.Sequential:
            c = last.in_channels
            if zero_start:
                scale = getattr(last.norm, "weight", None)  # A frozen one would stay at zero.
                nn.init.zeros_(scale if isinstance(scale, nn.Parameter) else last.weight)
            return nn.Sequential(
                ConvNorm(c, c, kernel, norm(c)),
                nn.ReLU(inplace=True),
                ConvNorm(c, c, kernel[::-1], norm(c)),
                nn.ReLU(inplace=True),
                last,
            )

        a, b, c = widths
        self.branches = nn.ModuleList(
            [
                branch((1, 3), ConvNorm(a, a, 3, norm(a), dilation=dilations[0])),  # Eq. 1
                branch((1, 5), ConvNorm(b, b, 3, norm(b), dilation=dilations[1])),  # Eq. 2
                branch((3, 1), DeformConv(c, c, norm(c))),  # Eq. 3
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        *parts, shortcut = self.reduce(x).split(self.widths, dim=1)
        # B3 needs the most memory, so it runs before the others hold any.
        outputs = [self.branches[i](parts[i].relu()) for i in (2, 1, 0)]
        for output in outputs if x.is_cpu else ():
            if output.requires_grad:  # Batch norm is ten times slower on a slice of a gradient.
                output.register_hook(lambda g: g.contiguous(memory_format=torch.channels_last))
        return torch.cat(outputs[::-1], dim=1).add_(shortcut)  # Eq. 4
