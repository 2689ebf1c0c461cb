"""Bilinear sampling of channels-last maps as one weighted `embedding_bag`.

A map is a table with one row per cell, so a sample is a weighted sum of four whole rows. On a CPU
that is several times as fast as operators that visit one channel at a time.

Shapes: B bags, P points in a bag, T table rows, C channels.
"""

from typing import Any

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
        y, x: coordinates that lie in the table, with cell centres at whole numbers.
        weight: a factor for each point.
        points: P. The five arguments above broadcast to B * P elements.

    Returns:
        (B, C), in at least single precision.
    """
    rows = _corner_rows(origin + y.floor().int() * width + x.floor().int(), width)
    # A corner past the edge has a zero share, so any row will do for it.
    rows = rows.clamp_(0, len(table) - 1).view(-1, 4 * points)
    shares = _corner_shares(y - y.detach().floor(), x - x.detach().floor(), weight).view(
        -1, 4 * points
    )
    table = table.to(shares.dtype)
    sampled = F.embedding_bag(rows, table.detach(), per_sample_weights=shares, mode="sum")
    return _TableGradient.apply(sampled, table, rows, shares.detach())


def _corner_rows(first: Tensor, width: Tensor | int) -> Tensor:
    return torch.stack([first, first + 1, first + width, first + (width + 1)], dim=-1)


def _corner_shares(down: Tensor, right: Tensor, weight: Tensor | None) -> Tensor:
    up = 1 - down
    if weight is not None:
        up, down = up * weight, down * weight
    up_right, down_right = up * right, down * right
    return torch.stack([up - up_right, up_right, down - down_right, down_right], dim=-1)


class _TableGradient(torch.autograd.Function):
    """Passes `sampled` through, and gives the table its gradient.

    The gradient is the transposed product, and so another `embedding_bag`, with one bag for each
    table row. That is several times as fast as the operator's own backward pass.
    """

    @staticmethod
    def forward(ctx: Any, sampled: Tensor, table: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(rows, shares)
        ctx.table_rows = len(table)
        return sampled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        rows, shares = ctx.saved_tensors
        gradient = gradient.contiguous()
        order = rows.flatten().argsort(stable=True).int()
        counts = rows.flatten().bincount(minlength=ctx.table_rows)
        to_table = F.embedding_bag(
            order // rows.shape[1],
            gradient,
            (counts.cumsum(0) - counts).int(),
            per_sample_weights=shares.flatten().index_select(0, order),
            mode="sum",
        )
        return gradient, to_table, None, None
