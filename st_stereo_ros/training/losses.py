"""Losses on disparity, in pixels of the input image."""

import torch
from torch import Tensor
from torch.nn import functional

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
    """Return the cross-entropy of BxDxhxw logits against the disparities in each 8x8 block."""
    truth, weights = (functional.pixel_unshuffle(x[..., ::2, ::2], 4) for x in (truth, weights))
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


def flow_loss(estimate: Tensor, truth: Tensor, seen: Tensor) -> Tensor:
    """Score Bx3xhxw flow and reliability against full-size flow and where it can be seen."""
    cell = truth.shape[2] // estimate.shape[2]
    truth, seen = (x[..., cell // 2 :: cell, cell // 2 :: cell] for x in (truth, seen))
    error = ((estimate[:, :2] - truth).square().sum(1, keepdim=True) + 0.01).sqrt()
    weights = (truth.abs().amax(1, keepdim=True) < 160) * torch.where(seen, 1, 0.25)
    right = (error < cell / 4) & seen
    doubt = functional.binary_cross_entropy_with_logits(estimate[:, 2:], right.float())
    return weighted_mean((error * (8 / cell)).log1p(), weights) + 0.3 * doubt
