"""Muon for convolution kernels, Adam for the rest.

torch's own Muon takes only matrices and iterates in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_ADAM_SHARE = 0.2  # Adam's rate as a share of Muon's.
_MOMENTUM = 0.93


class Muon(torch.optim.Optimizer):
    """Momentum descent whose steps have all singular values near the learning rate."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {'lr': lr, 'weight_decay': weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for weight in group['params']:
                if weight.grad is None:
                    continue
                average = self.state[weight].setdefault('average', torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - _MOMENTUM)
                direction = _orthogonalise(weight.grad.lerp(average, _MOMENTUM).flatten(1))
                weight.mul_(1 - group['lr'] * group['weight_decay'])
                weight.sub_(direction.view(weight.shape), alpha=group['lr'])


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Run Newton-Schulz iterations with the coefficients of Jordan et al. (2024)."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        mix = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, mix, matrix, beta=3.4445)
    return matrix


def make_optimisers(
    parameters: list[Tensor], rate: float, weight_decay: float
) -> list[torch.optim.Optimizer]:
    """Share parameters between Muon, which suits hidden layers, and Adam."""

    def hidden(weight: Tensor) -> bool:
        return weight.ndim > 1 and min(weight.shape[:2]) > 1 and weight.numel() > 256

    others = [weight for weight in parameters if not hidden(weight)]
    return [
        Muon(filter(hidden, parameters), rate, weight_decay),
        torch.optim.Adam(others, rate * _ADAM_SHARE, betas=(0.9, 0.99), fused=True),
    ]
