"""3x3 deformable convolution (Dai et al., ICCV 2017) that trains on a CPU and exports to ONNX.

It samples the nine taps of every cell and applies one 1x1 convolution to them. Offsets have the
layout of torchvision's `deform_conv2d`: (dy, dx) for each tap, taps in row-major order.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from .conv import ConvNorm
from .sampling import as_table, sample_bilinear

CACHED_VALUES = 2**17  # of the input. The taps of so many stay in a CPU's cache.


class DeformConv(ConvNorm):
    """Predicts its own offsets, which start at zero."""

    def __init__(self, in_channels: int, out_channels: int, norm: nn.Module | None = None) -> None:
        super().__init__(in_channels, out_channels, 3, norm)
        self.offset = ConvNorm(in_channels, 18, 3)
        nn.init.zeros_(self.offset.weight)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        offset = self.offset(x)
        offset = offset.to(torch.promote_types(offset.dtype, torch.float32))
        if not (self.training and torch.is_grad_enabled()):
            return _deform(x, offset, weight, bias)
        # The taps take nine times the input's memory, and little time to sample again.
        deform = partial(checkpoint, _deform, use_reentrant=False, preserve_rng_state=False)
        images = max(CACHED_VALUES // x[0].numel(), 1)
        if not x.is_cpu or images >= len(x):
            return deform(x, offset, weight, bias)
        parts = zip(x.split(images), offset.split(images), strict=True)
        return torch.cat([deform(*part, weight, bias) for part in parts])


def _deform(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # `embedding_bag` exports as a slow loop, and has no advantage on a GPU.
    by_grid = torch.jit.is_tracing() or x.device.type != "cpu"
    taps, kernel = (_sample_grid if by_grid else _sample_table)(x, offset, weight)
    return F.conv2d(taps, kernel.reshape(len(weight), -1, 1, 1), bias)


def _resting_positions(offset: Tensor) -> tuple[Tensor, Tensor]:
    """Where the taps lie with no offset: y as (9, H, 1) and x as (9, 1, W)."""
    step = torch.arange(-1, 2, device=offset.device).to(offset.dtype)
    rows, columns = (
        torch.arange(offset.shape[i], device=offset.device).to(step.dtype) for i in (2, 3)
    )
    down, right = step.view(3, 1).repeat(1, 3), step.repeat(3)
    return down.view(9, 1, 1) + rows.view(-1, 1), right.view(9, 1, 1) + columns


def _sample_table(x: Tensor, offset: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 9 * C, H, W) taps, which are zero outside the map, and `weight` in their order."""
    n, _, h, w = x.shape
    ys, xs = (
        (offset[:, axis::2] + rest).permute(0, 2, 3, 1).contiguous().clamp(-2, x.shape[2 + axis])
        for axis, rest in enumerate(_resting_positions(offset))
    )
    # Two cells of zeros on each side let the clamp stand in for a test of each corner.
    table = as_table(F.pad(x, (2, 2, 2, 2)))
    origin = torch.arange(n, dtype=torch.int32).view(-1, 1, 1, 1) * ((h + 4) * (w + 4))
    taps = sample_bilinear(table, origin + 2 * (w + 4) + 2, w + 4, ys, xs)
    return taps.view(n, h, w, -1).permute(0, 3, 1, 2), weight.permute(0, 2, 3, 1)


def _sample_grid(x: Tensor, offset: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The same through `grid_sample`, which gives the taps channel by channel."""
    n, c, h, w = x.shape
    ys, xs = (
        (offset[:, axis::2] + (rest + 0.5)) * 2 / x.shape[2 + axis] - 1
        for axis, rest in enumerate(_resting_positions(offset))
    )
    # Stacking in front and transposing is faster in OpenVINO than stacking last.
    grid = torch.stack([xs, ys], dim=1).reshape(n, 2, 9 * h, w).permute(0, 2, 3, 1)
    taps = F.grid_sample(x.to(grid.dtype), grid, align_corners=False)
    return taps.reshape(n, c * 9, h, w), weight
