"""Muon for convolution kernels, Adam for the rest.

torch's own Muon takes only matrices and iterates in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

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
            alike: dict[object, list[Tensor]] = {}
            for weight in (weight for weight in group['params'] if weight.grad is not None):
                # On a GPU, fewer launches are worth padding with zeros, which changes no result.
                alike.setdefault(len(weight) if weight.is_cuda else weight.shape, []).append(
                    weight
                )
            for weights in alike.values():
                self._update(weights, group['lr'], group['weight_decay'])

    def _update(self, weights: list[Tensor], rate: float, decay: float) -> None:
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        for weight in weights:
            if 'average' not in self.state[weight]:
                self.state[weight]['average'] = torch.zeros_like(weight)
        averages = [self.state[weight]['average'] for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - _MOMENTUM)
        ahead = torch._foreach_lerp(gradients, averages, _MOMENTUM)
        stack = pad_sequence([each.flatten(1).T for each in ahead], batch_first=True).mT
        torch._foreach_mul_(weights, 1 - rate * decay)
        for weight, direction in zip(weights, _orthogonalise(stack), strict=True):
            weight.sub_(direction[:, : weight[0].numel()].reshape(weight.shape), alpha=rate)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Run Newton-Schulz iterations with the coefficients of Jordan et al. (2024) on NxRxC."""
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        mix = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, mix, matrices, beta=3.4445)
    return matrices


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
