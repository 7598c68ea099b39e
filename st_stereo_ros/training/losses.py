"""Losses on disparity, in pixels of the input image."""

import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.models.flow import search_offsets
from st_stereo_ros.models.stereo import BIN_WIDTH, FIRST_BIN


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Average with weights, giving zero where there are none."""
    return (values * weights).sum() / (weights.sum() + 1)


def cell_truth(truth: Tensor) -> Tensor:
    """Return the disparity at the centres of 4x4 cells, never a mix across an edge."""
    first, second = truth[..., 1::4, 1::4], truth[..., 2::4, 2::4]
    return torch.where((first - second).abs() < 2, (first + second) / 2, first)


def log_l1(estimate: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """Penalise error logarithmically, so that hopeless pixels do not drown the rest."""
    return weighted_mean((estimate - truth).abs().log1p(), weights)


def histogram_loss(logits: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """Return the cross-entropy of BxDxhxw logits against the disparities in each cell."""
    side = truth.shape[2] // logits.shape[2] // 2
    truth, weights = (functional.pixel_unshuffle(x[..., ::2, ::2], side) for x in (truth, weights))
    position = ((truth - FIRST_BIN) / BIN_WIDTH).clamp(0, logits.shape[1] - 1.001)
    below, surprise = position.long(), -logits.log_softmax(1)
    losses = torch.lerp(surprise.gather(1, below), surprise.gather(1, below + 1), position.frac())
    return weighted_mean(losses, weights)


def choice_loss(hypotheses: Tensor, logits: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """Return the surprise of the truth under a heavy-tailed mixture of BxKxHxW hypotheses."""
    closeness = -2 * (hypotheses - truth).abs().log1p()
    return weighted_mean(-(logits.log_softmax(1) + closeness).logsumexp(1, True) / 2, weights)


def confidence_loss(confidence: Tensor, estimate: Tensor, truth: Tensor) -> Tensor:
    """Make confidence the probability of being within 1.5 px or 5% of the truth."""
    right = (estimate - truth).abs() < (0.05 * truth).clamp(min=1.5)
    return -(torch.where(right, confidence, 1 - confidence) + 1e-4).log().mean()


def flow_loss(estimates: tuple[Tensor, ...], truth: Tensor, seen: Tensor) -> Tensor:
    """Score what `FlowDecoder` returns against full-size flow, and where that can be seen."""
    weights = (truth.abs().amax(1, keepdim=True) < 130) * torch.where(seen, 1, 0.25)
    *levels, logits = estimates
    # A tent spreads the true flow over the four searched cells around it.
    gaps = (truth[:, :, None, 16::32, 16::32] - search_offsets(logits)).abs()
    surprise = -((1 - gaps / 32).relu().prod(1) * logits.log_softmax(1)).sum(1, keepdim=True)
    total = 0.5 * weighted_mean(surprise, weights[..., 16::32, 16::32])
    for level, cell in zip(levels, (8, 16), strict=True):
        centres = ..., slice(cell // 2, None, cell), slice(cell // 2, None, cell)
        error = ((level[:, :2] - truth[centres]).square().sum(1, keepdim=True) + 0.01).sqrt()
        right = ((error < cell / 4) & seen[centres]).float()
        doubt = functional.binary_cross_entropy_with_logits(level[:, 2:], right)
        total = total + weighted_mean((error * (8 / cell)).log1p(), weights[centres]) + 0.3 * doubt
    return total / 3
