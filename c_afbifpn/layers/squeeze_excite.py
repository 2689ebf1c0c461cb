"""Squeeze-and-excitation (Hu et al., CVPR 2018), which RetinaGate puts after each ResNet stage.

Departure: the block starts near the identity. The usual start would halve pretrained features
at every stage.
"""

from torch import Tensor, nn

OPEN_BIAS = 3.0  # sigmoid(3) = 0.95, where the gate still has a useful slope


class SqueezeExcite(nn.Module):
    """(N, C, H, W) -> (N, C, H, W)."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(channels // reduction, 1)
        self.squeeze = nn.Linear(channels, hidden)
        self.excite = nn.Linear(hidden, channels)
        nn.init.normal_(self.excite.weight, std=0.01)
        nn.init.constant_(self.excite.bias, OPEN_BIAS)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.excite(self.squeeze(x.mean((2, 3))).relu()).sigmoid()
        return x * scale[:, :, None, None]
