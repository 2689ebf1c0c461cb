"""Gives the convolutions of stock necks and heads the faster algorithm that `ConvNorm` has."""

from detectron2.layers import Conv2d
from torch import Tensor, nn

from ..layers import winograd


class WinogradConv2d(Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not winograd.is_faster(self, x):
            return super().forward(x)
        x = winograd.convolve(x, self.weight, self.bias)
        for layer in (self.norm, self.activation):
            x = x if layer is None else layer(x)
        return x


def speed_up_convolutions(model: nn.Module) -> None:
    """Each changes its class, since the FPN and the heads also hold theirs in plain lists."""
    for module in model.modules():
        if type(module) in (nn.Conv2d, Conv2d) and winograd.fits(module):
            if not isinstance(module, Conv2d):
                vars(module).update(norm=None, activation=None)
            module.__class__ = WinogradConv2d
