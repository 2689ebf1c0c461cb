"""Bi-level routing attention (Zhu et al., CVPR 2023): Eq. 5-10 of the C-AFBiFPN paper.

Departures: by default the size of a region is fixed and not their number, so that a region means
the same in a training crop and in a scene, and token attention is linear in the area. Scores are
scaled by the width of a head, as in Eq. 9.

Shapes: R regions, T tokens in a region, K routed regions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from .conv import ConvNorm

# All but cuDNN's, which compiles a kernel at run time for each new shape.
_GPU_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class RoutingAttention(nn.Module):
    """(N, C, H, W) -> (N, C, H, W), for any H and W. It has no output projection.

    Args:
        region_size: the side of a region, in cells.
        num_regions: if above 0, the paper's S: regions are ceil(H / S) x ceil(W / S) cells.
        topk: the paper's k.
        head_channels: d_k.
        lce_kernel: the side of the depthwise convolution on V.
        pre_norm: normalise each cell's channels first.
        residual: return x + scale * BA(x), with a learnt scale for each channel that starts at 0.
        own_region: one of the k routes is always a region's own.
    """

    def __init__(
        self,
        channels: int,
        region_size: int = 4,
        num_regions: int = 0,
        topk: int = 4,
        head_channels: int = 32,
        lce_kernel: int = 5,
        pre_norm: bool = False,
        residual: bool = False,
        own_region: bool = False,
    ) -> None:
        super().__init__()
        self.head_channels = min(head_channels, channels)
        if min(region_size, topk, head_channels) < 1 or channels % self.head_channels:
            raise ValueError(
                f"Attention needs a positive region size and top-k, and a head width that divides "
                f"{channels}, not {region_size}, {topk} and {head_channels}."
            )
        if lce_kernel % 2 == 0:
            raise ValueError(f"The LCE kernel must be odd, not {lce_kernel}.")
        self.channels, self.topk, self.own_region = channels, topk, own_region
        self.region_size, self.num_regions = region_size, num_regions
        self.norm = nn.LayerNorm(channels) if pre_norm else None
        self.scale = nn.Parameter(torch.zeros(channels)) if residual else None
        self.qkv = nn.Conv2d(channels, 3 * channels, 1, bias=False)
        self.lce = ConvNorm(channels, channels, lce_kernel, groups=channels)
        # With no residual, only LCE(V) can carry a cell's own features. It starts as the identity.
        nn.init.dirac_(self.qkv.weight[2 * channels :])
        nn.init.dirac_(self.lce.weight, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        n, _, h, w = x.shape
        c, s = self.channels, self.num_regions
        high, wide = ((h + s - 1) // s, (w + s - 1) // s) if s else (self.region_size,) * 2
        rows, columns = (h + high - 1) // high, (w + wide - 1) // wide
        regions, tokens = rows * columns, high * wide
        padding = (0, 0, 0, columns * wide - w, 0, rows * high - h)
        ragged = torch.jit.is_tracing() or any(padding)

        def partition(t: Tensor) -> Tensor:
            """(N, C, H, W) -> (N * R, T, C)"""
            t = t.permute(0, 2, 3, 1)
            t = F.pad(t, padding) if ragged else t
            t = t.reshape(n, rows, high, columns, wide, -1).transpose(2, 3)
            return t.reshape(n * regions, tokens, -1)

        def heads(t: Tensor) -> Tensor:
            """Tokens of each region -> (N * R, heads, tokens, d_k)"""
            width = self.head_channels
            return t.reshape(n * regions, -1, c // width, width).transpose(1, 2)

        cells = x if self.norm is None else self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        query, key, value = self.qkv(cells).split(c, dim=1)
        local = self.lce(value)
        query, key, value = partition(query), partition(key), partition(value)
        real = partition(torch.ones_like(x[:, :1]))
        routes = self._route(query, key, real, n, regions)
        mask = (real[routes] > 0).reshape(n * regions, 1, 1, -1) if ragged else None
        key, value = key.index_select(0, routes), value.index_select(0, routes)  # Eq. 7, 8
        out = _attend(heads(query), heads(key), heads(value), mask)  # Eq. 9
        out = out.transpose(1, 2).reshape(n, rows, columns, high, wide, c).transpose(2, 3)
        out = out.reshape(n, rows * high, columns * wide, c)[:, :h, :w]
        out = local + out.permute(0, 3, 1, 2)  # Eq. 10
        return out if self.scale is None else x.addcmul(out, self.scale.to(x.dtype).view(-1, 1, 1))

    @torch.no_grad()
    def _route(self, query: Tensor, key: Tensor, real: Tensor, n: int, regions: int) -> Tensor:
        """(N * R, T, C) tokens -> (N * R * K) regions to attend to. `real` is 0 on padding."""
        precise = torch.promote_types(query.dtype, torch.float32)
        with torch.autocast(query.device.type, enabled=False):
            count = real.to(precise).sum(1)
            query, key = (  # Eq. 5
                (t.to(precise).sum(1) / count).reshape(n, regions, -1) for t in (query, key)
            )
            affinity = query @ key.transpose(1, 2)
        if self.own_region:
            index = torch.arange(regions, device=query.device)
            affinity = affinity.masked_fill(index[:, None] == index, torch.inf)
        # While tracing, a size is a tensor, and `min` would fix the result in the graph.
        k = regions.clamp(max=self.topk) if isinstance(regions, Tensor) else min(regions, self.topk)
        routes = affinity.topk(k, dim=2).indices  # Eq. 6
        return (routes + torch.arange(n, device=query.device).view(-1, 1, 1) * regions).flatten()


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    if query.is_cuda:
        with sdpa_kernel(_GPU_KERNELS):
            return F.scaled_dot_product_attention(query, key, value, mask)
    if query.dtype != torch.bfloat16 or query.device.type != "cpu":
        return F.scaled_dot_product_attention(query, key, value, mask)
    with torch.autocast("cpu", enabled=False):  # The CPU's bfloat16 kernel is three times slower.
        return _attend(query.float(), key.float(), value.float(), mask).bfloat16()
