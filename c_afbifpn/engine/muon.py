"""Muon (Jordan et al., 2024), scaled to share AdamW's rate and decay (Liu et al., 2025).

PyTorch's own takes no convolutions, and leaves biases and norms to a second optimiser.
"""

from typing import Any

import torch
from torch import Tensor

from ..devices import low_precision

MIN_SIDE = 16  # Thinner matrices, such as a head's outputs, are left to Adam.
MOMENTUM, SQUARE_MOMENTUM = 0.95, 0.99


def orthogonalise(matrix: Tensor) -> Tensor:
    """(rows, columns) -> the same singular vectors, with singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Weight matrices and kernels follow their orthogonalised momentum, and the rest Adam."""

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (p for p in group["params"] if p.grad is not None):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(self._direction(weight, weight.grad), alpha=group["lr"])

    def _direction(self, weight: Tensor, gradient: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state.update(step=0, mean=torch.zeros_like(weight))
        state["step"] += 1
        mean = state["mean"].lerp_(gradient, 1 - MOMENTUM)
        rows, columns = len(weight), weight[0].numel()
        if min(rows, columns) >= MIN_SIDE:
            ahead = gradient.lerp(mean, MOMENTUM).movedim(1, -1)  # as channels-last weights lie
            fast = low_precision(weight.device) == torch.bfloat16
            update = orthogonalise(ahead.reshape(rows, -1).to(torch.bfloat16 if fast else None))
            return update.view(ahead.shape).movedim(-1, 1) * (0.2 * max(rows, columns) ** 0.5)
        square = state.setdefault("square", torch.zeros_like(weight))
        square.lerp_(gradient.square(), 1 - SQUARE_MOMENTUM)
        spread = (square / (1 - SQUARE_MOMENTUM ** state["step"])).sqrt_().add_(1e-8)
        return mean / spread / (1 - MOMENTUM ** state["step"])
