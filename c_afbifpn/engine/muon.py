"""Muon (Jordan et al., 2024), scaled to share AdamW's rate and decay (Liu et al., 2025).

PyTorch's own takes no convolutions, and leaves biases and norms to a second optimiser.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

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
            rate, decay = group["lr"], group["weight_decay"]
            weights = [p for p in group["params"] if p.grad is not None]
            for weight in weights:
                state = self.state[weight]
                for name in ("mean", "square")[: 1 + _is_thin(weight)]:
                    if name not in state:
                        state[name] = torch.zeros_like(weight)
                if not _is_thin(weight):
                    weight.mul_(1 - rate * decay).sub_(_direction(weight, state), alpha=rate)
            self._adam(list(filter(_is_thin, weights)), rate, decay)

    def _adam(self, weights: list[Tensor], rate: float, decay: float) -> None:
        states = [self.state[weight] for weight in weights]
        for state in states:
            state["step"] = torch.as_tensor(state.get("step", 0), dtype=torch.float32)
        means, squares, steps = ([s[key] for s in states] for key in ("mean", "square", "step"))
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            foreach=True,
            amsgrad=False,
            beta1=MOMENTUM,
            beta2=SQUARE_MOMENTUM,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def _is_thin(weight: Tensor) -> bool:
    return min(len(weight), weight.numel() // len(weight)) < MIN_SIDE


def _direction(weight: Any, state: dict[str, Tensor]) -> Tensor:
    mean = state["mean"].lerp_(weight.grad, 1 - MOMENTUM)
    ahead = weight.grad.lerp(mean, MOMENTUM).movedim(1, -1)  # as channels-last weights lie
    fast = low_precision(weight.device) == torch.bfloat16
    update = orthogonalise(ahead.reshape(len(weight), -1).to(torch.bfloat16 if fast else None))
    return update.view(ahead.shape).movedim(-1, 1) * (0.2 * max(update.shape) ** 0.5)
