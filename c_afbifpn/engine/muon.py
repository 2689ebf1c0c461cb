"""Muon (Jordan et al., 2024), scaled to share AdamW's rate and decay (Liu et al., 2025).

PyTorch's own takes no convolutions, and leaves biases and norms to a second optimiser.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..devices import low_precision

MIN_SIDE = 16  # Thinner matrices, such as a head's outputs, are left to Adam.
MOMENTUM, SQUARE_MOMENTUM = 0.95, 0.99
STEPS, LINEAR, CUBIC, QUINTIC = 5, 3.4445, -4.775, 2.0315  # of the Newton-Schulz iteration


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, rows, columns) -> the same singular vectors, with singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    # Chained on the Gram matrix, the steps are a third of the work for a 3 x 3 kernel. That
    # multiplies rounding errors by 200,000, so it needs float32.
    if x.dtype == torch.bfloat16 or x.shape[2] < 2 * x.shape[1]:
        for _ in range(STEPS):
            x = x.baddbmm(_higher_terms(x @ x.mT), x, beta=LINEAR)
        return x
    gram, identity = x @ x.mT, torch.eye(x.shape[1]).to(x)
    factor = product = _higher_terms(gram) + LINEAR * identity
    for _ in range(STEPS - 1):
        gram = factor @ gram @ factor
        factor = _higher_terms(gram) + LINEAR * identity
        product = factor @ product
    return product @ x


def _higher_terms(gram: Tensor) -> Tensor:
    return gram.baddbmm(gram, gram, beta=CUBIC, alpha=QUINTIC)


class Muon(torch.optim.Optimizer):
    """Weight matrices and kernels follow their orthogonalised momentum, and the rest Adam."""

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            rate, decay = group["lr"], group["weight_decay"]
            weights = [p for p in group["params"] if p.grad is not None]
            alike = defaultdict(list)
            for weight in weights:
                state = self.state[weight]
                for name in ("mean", "square")[: 1 + _is_thin(weight)]:
                    if name not in state:
                        state[name] = torch.zeros_like(weight)
                if not _is_thin(weight):
                    alike[len(weight), weight[0].numel()].append(weight)
            for matrices in alike.values():  # One at a time, they would leave a GPU idle.
                self._muon(matrices, rate, decay)
            self._adam(list(filter(_is_thin, weights)), rate, decay)

    def _muon(self, weights: list[Any], rate: float, decay: float) -> None:
        """Each weight has as many outputs, and as many values, as the others."""
        means, gradients = [self.state[w]["mean"] for w in weights], [w.grad for w in weights]
        torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        # Inputs go last, as they lie in channels-last weights.
        ahead = [x.movedim(1, -1) for x in torch._foreach_lerp(gradients, means, MOMENTUM)]
        matrices = torch.stack([x.flatten(1) for x in ahead])
        fast = low_precision(matrices.device) == torch.bfloat16
        updates = orthogonalise(matrices.bfloat16() if fast else matrices).to(matrices.dtype)
        steps = [u.view(x.shape).movedim(-1, 1) for u, x in zip(updates, ahead, strict=True)]
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_sub_(weights, steps, alpha=rate * 0.2 * max(matrices.shape[1:]) ** 0.5)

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
