"""RetinaGate's gated fusion: fused = sum over levels of gate(F) * F, at the finest level's size.

The paper resizes and then gates. The gate is pointwise and the resize is nearest-neighbour, so
gating first gives the same result for about a quarter of the work.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F


class GatedFusion(nn.Module):
    """All levels share one gate, C -> C / reduction -> C. Without `gated`, a plain sum."""

    def __init__(self, channels: int, reduction: int = 16, gated: bool = True) -> None:
        super().__init__()
        self.gate: nn.Module | None = None
        if gated:
            hidden = max(channels // reduction, 1)
            self.gate = nn.Sequential(
                nn.Conv2d(channels, hidden, 1, bias=False),
                nn.ReLU(inplace=True),
                nn.Conv2d(hidden, channels, 1, bias=False),
                nn.Sigmoid(),
            )

    def forward(self, pyramid: Sequence[Tensor]) -> Tensor:
        """Levels of (N, C, H_i, W_i), finest first -> (N, C, H_0, W_0)."""
        fused, *coarser = (x if self.gate is None else self.gate(x) * x for x in pyramid)
        for x in coarser:
            fused = fused + F.interpolate(x, size=fused.shape[2:], mode="nearest")
        return fused
