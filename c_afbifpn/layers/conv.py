"""A convolution and its norm, run as one convolution whenever the norm is a fixed affine map."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import winograd

NormFactory = Callable[[int], nn.Module | None]


class ConvNorm(nn.Conv2d):
    """Convolution, then `norm`. The state dict has the keys of Detectron2's `Conv2d`.

    Padding keeps the size at stride 1. There is a bias only where there is no norm.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        norm: Any = None,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        kernel = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        padding = (dilation * (kernel[0] // 2), dilation * (kernel[1] // 2))
        super().__init__(
            in_channels, out_channels, kernel, stride, padding, dilation, groups, bias=norm is None
        )
        self.norm = norm
        nn.init.kaiming_uniform_(self.weight, a=1)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The linear part: (N, C, H, W) -> (N, C', H', W')."""
        odd = self.dilation[0] > 1 and (self.in_channels % 16 or self.out_channels % 16)
        if odd and x.is_cpu and torch.is_autocast_enabled("cpu") and torch.is_grad_enabled():
            with torch.autocast("cpu", enabled=False):  # oneDNN's bfloat16 gradient is wrong here.
                return self.convolve(x.float(), weight, bias)
        if winograd.is_faster(self, x):
            return winograd.convolve(x, weight, bias)
        return F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        if norm is None:
            return self.convolve(x, self.weight, self.bias)
        if getattr(norm, "running_var", None) is None:
            return norm(self.convolve(x, self.weight, None))
        if torch.jit.is_tracing():
            return self._affine(x, fold=True)
        if x.is_cuda and not norm.training:
            # There the six launches that fold a norm take longer than one pass over the map.
            y, statistics = (
                self.convolve(x, self.weight, None),
                (norm.running_mean, norm.running_var),
            )
            return F.batch_norm(y, *statistics, norm.weight, norm.bias, eps=norm.eps)
        rows, columns = (-(-x.shape[2 + i] // self.stride[i]) for i in range(2))
        cells = len(x) * rows * columns
        # A single cell has no variance, so there even a batch norm in training uses its averages.
        if norm.training and hasattr(norm, "momentum") and cells > 1:
            return norm(self.convolve(x, self.weight, None))
        return self._affine(x, fold=self.weight[0].numel() < cells)

    def _affine(self, x: Tensor, fold: bool) -> Tensor:
        """Apply the norm's running statistics to the weight (`fold`) or else to the output."""
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        if fold:
            return self.convolve(x, self.weight * scale.view(-1, 1, 1, 1), shift)
        y = self.convolve(x, self.weight, None)
        return torch.addcmul(shift.to(y.dtype).view(-1, 1, 1), y, scale.to(y.dtype).view(-1, 1, 1))
