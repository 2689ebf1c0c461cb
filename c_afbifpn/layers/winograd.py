"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), as in Lavin and Gray (2016).

A tile of 4 x 4 outputs takes 36 products, not 144. PyTorch's oneDNN takes all 144 on x86.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

# With fewer, the transforms cost more than they save.
MIN_CHANNELS_TO_TRAIN, MIN_CHANNELS_TO_INFER, MIN_CELLS = 64, 128, 512
_POINTS = 0.0, 1.0, -1.0, 2.0, -0.5  # The sixth is infinity.


def _powers(count: int) -> Tensor:
    """(6, count): evaluates a polynomial of `count` coefficients at the six points."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count)[-1:]])


_OUTPUT, _KERNEL, _INPUT = (
    torch.kron(matrix, matrix).float()
    for matrix in (_powers(4), _powers(3), _powers(6).inverse().T.contiguous())
)
_TURNED = _KERNEL.flip(1)  # for a kernel turned by 180 degrees, as the gradient meets it


def fits(conv: Any) -> bool:
    """Whether `convolve` computes what this `nn.Conv2d` does."""
    ones = {*conv.stride, *conv.dilation, *conv.padding, conv.groups}
    return conv.kernel_size == (3, 3) and ones == {1} and conv.padding_mode == "zeros"


def is_faster(conv: nn.Conv2d, x: Tensor) -> bool:
    """Whether `convolve` can stand in for `conv` on `x`, and gains by it."""
    if not x.is_cpu or not fits(conv) or torch.jit.is_tracing() or torch.compiler.is_compiling():
        return False
    learning = torch.is_grad_enabled() and conv.weight.requires_grad
    least = MIN_CHANNELS_TO_TRAIN if learning else MIN_CHANNELS_TO_INFER
    return (
        min(conv.in_channels, conv.out_channels) >= least
        and x.numel() >= MIN_CELLS * conv.in_channels
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() == "AVX2"  # the only kind that was timed
    )


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)`, channels last."""
    return _Convolution.apply(x, weight, bias)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        products = _transformed(x, _INPUT, 1) @ _kernels(weight, _KERNEL).mT
        if bias is not None:
            products[7] += bias  # The point (1, 1) counts once in every output.
        return _outputs(products, x.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The input's gradient is a convolution too, and shares its tiles with the weight's."""
        x, weight = ctx.saved_tensors
        tiles, needs = _transformed(gradient, _INPUT, 1), ctx.needs_input_grad
        of_x = of_weight = of_bias = None
        if needs[0]:
            of_x = _outputs(tiles @ _kernels(weight, _TURNED), x.shape)
        if needs[1]:
            products = tiles.mT @ _transformed(x, _OUTPUT, 0)
            of_weight = torch.bmm(_TURNED.T.expand(len(weight), -1, -1), products.transpose(0, 1))
            of_weight = of_weight.mT.unflatten(2, (3, 3))
        if needs[2]:
            of_bias = gradient.sum((0, 2, 3))
        return of_x, of_weight, of_bias


def _transformed(x: Tensor, transform: Tensor, margin: int) -> Tensor:
    """(N, C, H, W) -> (36, tiles, C). A tile has 4 x 4 cells, and `margin` more all round."""
    _, channels, height, width = x.shape
    padding = 0, 0, margin, margin + -width % 4, margin, margin + -height % 4
    side, cells = 4 + 2 * margin, x.permute(0, 2, 3, 1)
    cells = F.pad(cells, padding) if any(padding) else cells
    tiles = cells.unfold(1, side, 4).unfold(2, side, 4).movedim(3, 5).reshape(-1, side**2, channels)
    return torch.bmm(transform.expand(len(tiles), -1, -1), tiles).transpose(0, 1)


def _kernels(weight: Tensor, transform: Tensor) -> Tensor:
    """(K, C, 3, 3) -> (36, K, C)."""
    return torch.bmm(transform.expand(len(weight), -1, -1), weight.flatten(2).mT).transpose(0, 1)


def _outputs(products: Tensor, shape: torch.Size) -> Tensor:
    """(36, tiles, K) -> (N, K, H, W), for an input of `shape`."""
    (count, _, height, width), channels = shape, products.shape[2]
    rows, columns = -(-height // 4), -(-width // 4)
    cells = (_OUTPUT.T @ products.flatten(1)).view(4, 4, count, rows, columns, channels)
    cells = cells.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, channels)
    y = cells[:, :height, :width].permute(0, 3, 1, 2)
    # Autograd lets nothing change a view in place, as the next ReLU does.
    return y.contiguous(memory_format=torch.channels_last).detach()
