"""Plain convolutional blocks, of the operators that run fastest in 8 bits on a CPU."""

from torch import Tensor, nn


def conv_norm(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    """Padded so that the output has 1 / `stride` of the input's size."""
    padding = (kernel - stride + 1) // 2
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


def conv_relu(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    return conv_norm(in_channels, out_channels, kernel, stride).append(nn.ReLU(inplace=True))


class Residual(nn.Module):
    """(N, C, H, W) -> the same."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = conv_relu(channels, channels), conv_norm(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x))).relu_()


def halving_stage(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(conv_relu(in_channels, out_channels, stride=2), Residual(out_channels))
