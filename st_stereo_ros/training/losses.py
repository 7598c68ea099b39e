"""Losses on disparity, in pixels of the input image."""

import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.models.flow import search_offsets
from st_stereo_ros.models.stereo import BIN_WIDTH, FIRST_BIN

UNKNOWN = -10.0  # The disparity of pixels that have no truth.


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Average with weights, giving zero where there are none."""
    return (values * weights).sum() / (weights.sum() + 1)


def disparity_weights(truth: Tensor, disparity_range: int) -> Tensor:
    """Ignore pixels beyond the range or without truth, and discount those left of the right image.

    Sky is discounted too, or the model would take every bare wall for it.
    """
    columns = torch.arange(truth.shape[3], device=truth.device)
    doubtful = (columns < truth) | (truth < 0.01)
    return ((truth >= 0) & (truth < disparity_range - 4)) * torch.where(doubtful, 0.2, 1.0)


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


def blunder_loss(hypotheses: Tensor, logits: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """Return the chance of choosing a hypothesis that is wrong by about 3 px or more."""
    wrong = (2 * ((hypotheses - truth).abs() - 2.5)).sigmoid()
    return weighted_mean((logits.softmax(1) * wrong).sum(1, keepdim=True), weights)


def jitter_loss(
    fused: Tensor, hypotheses: Tensor, logits: Tensor, truth: Tensor, weights: Tensor
) -> Tensor:
    """Penalise leaving the second hypothesis, history, where it is about as good as the first."""
    present, history = hypotheses[:, :1], hypotheses[:, 1:2]
    usable = (history - truth).abs() < (present - truth).abs() + 3
    moved, options = (1 - 1 / (1 + (x - history).square()) for x in (fused, hypotheses))
    # Hypotheses that were too far off to be blended get their gradient from the second term.
    others = logits.softmax(1) * options * ((hypotheses - fused).abs() > 2)
    return weighted_mean(moved + others.sum(1, keepdim=True), weights * usable)


def confidence_loss(confidence: Tensor, estimate: Tensor, truth: Tensor, reach: int) -> Tensor:
    """Make confidence the probability of being within 1.5 px or 5% of the truth.

    Trusting a pixel that is nearer than the search can `reach` is the worst fault, and costs more.
    """
    right = (estimate - truth).abs() < (0.05 * truth).clamp(min=1.5)
    surprise = -(torch.where(right, confidence, 1 - confidence) + 1e-4).log()
    return weighted_mean(surprise * (1 + 7 * (truth > reach)), truth >= 0)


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
