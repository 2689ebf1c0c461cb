"""Bilinear sampling of channels-last maps as one weighted `embedding_bag`.

A map is a table with one row per cell, so a sample is a weighted sum of four whole rows. On a CPU
that is several times as fast as operators that visit one channel at a time.

Shapes: B bags, P points in a bag, T table rows, C channels.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def as_table(x: Tensor) -> Tensor:
    """(N, C, H, W) -> (N * H * W, C). A view if `x` is channels-last."""
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def sample_bilinear(
    table: Tensor,
    origin: Tensor,
    width: Tensor | int,
    y: Tensor,
    x: Tensor,
    weight: Tensor | None = None,
    points: int = 1,
) -> Tensor:
    """Sum bilinear samples, each run of `points` samples into one row.

    Args:
        table: (T, C), one or more maps in row-major order.
        origin: the table row of each point's cell (0, 0).
        width: the width of each point's map.
        y, x: coordinates from 0 to the last cell, with cell centres at whole numbers.
        weight: a factor for each point.
        points: P. The five arguments above broadcast to B * P elements.

    Returns:
        (B, C), in at least single precision.
    """
    top, left = y.detach().floor(), x.detach().floor()
    down, right = y - top, x - left
    up = 1 - down
    if weight is not None:
        up, down = up * weight, down * weight
    up_right, down_right = up * right, down * right
    shares = torch.stack([up - up_right, up_right, down - down_right, down_right], dim=-1)
    first = origin + top.int() * width + left.int()
    rows = torch.stack([first, first + 1, first + width, first + (width + 1)], dim=-1)
    # A corner past the edge has a zero share, so any row will do for it.
    rows = rows.clamp_(0, len(table) - 1).view(-1, 4 * points)
    shares = shares.view(-1, 4 * points)
    return F.embedding_bag(rows, table.to(shares.dtype), per_sample_weights=shares, mode="sum")
