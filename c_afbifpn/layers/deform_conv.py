"""3x3 deformable convolution (Dai et al., ICCV 2017) that trains on a CPU and exports to ONNX.

It samples the nine taps of every cell and applies one 1x1 convolution to them. Offsets have the
layout of torchvision's `deform_conv2d`: (dy, dx) for each tap, taps in row-major order.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .conv import ConvNorm
from .sampling import as_table, sample_bilinear


class DeformConv(ConvNorm):
    """Predicts its own offsets, which start at zero."""

    def __init__(self, in_channels: int, out_channels: int, norm: nn.Module | None = None) -> None:
        super().__init__(in_channels, out_channels, 3, norm)
        self.offset = ConvNorm(in_channels, 18, 3)
        nn.init.zeros_(self.offset.weight)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ys, xs = _tap_positions(self.offset(x))
        # `embedding_bag` exports as a slow loop, and has no advantage on a GPU.
        by_grid = torch.jit.is_tracing() or x.device.type != "cpu"
        taps = (_sample_grid if by_grid else _sample_table)(x, ys, xs)
        return F.conv2d(taps, weight.permute(0, 2, 3, 1).reshape(len(weight), -1, 1, 1), bias)


def _tap_positions(offset: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 18, H, W) offsets -> y and x of every tap, each (N, H, W, 9)."""
    precise = torch.promote_types(offset.dtype, torch.float32)
    offset = offset.permute(0, 2, 3, 1).to(precise)
    step = offset.new_tensor([-1, 0, 1])
    rows = torch.arange(offset.shape[1], device=offset.device).to(precise).view(-1, 1, 1)
    columns = torch.arange(offset.shape[2], device=offset.device).to(precise).view(-1, 1)
    return (
        offset[..., 0::2] + (rows + step.view(3, 1).repeat(1, 3).flatten()),
        offset[..., 1::2] + (columns + step.repeat(3)),
    )


def _sample_table(x: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, 9 * C, H, W), with zeros outside the map."""
    n, _, h, w = x.shape
    # Two cells of zeros on each side let a clamp stand in for a test of each corner.
    table = as_table(F.pad(x, (2, 2, 2, 2)))
    origin = torch.arange(n, dtype=torch.int32).view(-1, 1, 1, 1) * ((h + 4) * (w + 4))
    taps = sample_bilinear(table, origin + 2 * (w + 4) + 2, w + 4, ys.clamp(-2, h), xs.clamp(-2, w))
    return taps.view(n, h, w, -1).permute(0, 3, 1, 2)


def _sample_grid(x: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """The same as `_sample_table`, through `grid_sample`."""
    n, c, h, w = x.shape
    grid = torch.stack([(2 * xs + 1) / w - 1, (2 * ys + 1) / h - 1], dim=-1)
    taps = F.grid_sample(x.to(grid.dtype), grid.reshape(n, h * w, 9, 2), align_corners=False)
    return taps.permute(0, 2, 3, 1).reshape(n, h, w, 9 * c).permute(0, 3, 1, 2)
