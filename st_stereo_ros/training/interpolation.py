"""What trains `dain-live` and `dain`. True flow and depth teach far faster than pictures alone."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.models import layers
from st_stereo_ros.models.interpolation import tracking
from st_stereo_ros.models.interpolation.dain import Dain
from st_stereo_ros.models.interpolation.frames import Frame
from st_stereo_ros.models.interpolation.live import DainLive, Pair
from st_stereo_ros.training import triplets
from st_stereo_ros.training.losses import weighted_mean
from st_stereo_ros.training.objective import Objective

_LONGEST = 200  # Pixels of flow beyond which nothing is taught.


def _stacked(pairs: Tensor) -> Tensor:
    """Turn Bx2x... into 2Bx..., as the models stack frames."""
    return torch.cat(pairs.unbind(1))


def _at_cells(truth: Tensor, like: Tensor) -> Tensor:
    """Return the truth near each cell's centre, never a mix across an edge."""
    step = truth.shape[2] // like.shape[2]
    return truth[..., step // 2 :: step, step // 2 :: step]


def _with_weights(truth: Tensor, cut: Tensor) -> Tensor:
    """Stack Bx2xCxHxW truth, and add a last channel that says how much its flow counts."""
    truth = _stacked(truth)
    plausible = truth[:, :2].abs().amax(1, keepdim=True) < _LONGEST
    weights = plausible * (0.3 + 0.7 * truth[:, 2:3]) * (1 - torch.cat([cut, cut]))
    # What moves unlike its surroundings is little of the image, and most of the visible faults.
    usual = layers.enlarge(layers.local_mean(functional.avg_pool2d(truth[:, :2], 4), 5), 4)
    weights = weights * (1 + 3 * layers.squash((truth[:, :2] - usual).abs().sum(1, True), 8))
    return torch.cat([truth, weights], 1)


def _flow_loss(flow: Tensor, truth: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """Return the loss of flow in pixels against truth of its size, and each cell's error."""
    error = ((flow - truth[:, :2]).square().sum(1, keepdim=True) + 1e-3).sqrt()
    return weighted_mean((error / (0.25 + cell / 8)).log1p(), truth[:, -1:]), error


def _order_loss(nearness: Tensor, truth: Tensor) -> Tensor:
    """Score the logarithm of nearness, mostly by how it differs between neighbours."""
    error = nearness - tracking.relative_nearness(truth[:, 3:4])
    return 0.2 * error.abs().mean() + tracking.differences(error).abs().mean()


def _track_loss(track: Tensor, ends: Tensor) -> Tensor:
    truth, cell = _at_cells(ends, track), 4 * ends.shape[2] // track.shape[2]
    flow, error = _flow_loss(track[:, :2] * cell, truth, cell)
    doubt = functional.binary_cross_entropy_with_logits(
        track[:, 2:3], truth[:, 2:3] * (error < cell / 3)
    )
    growth = weighted_mean((track[:, 4:] - truth[:, 4:5]).abs(), truth[:, -1:])
    return flow + 0.3 * doubt + 0.3 * _order_loss(track[:, 3:4], truth) + 3 * growth


def _search_loss(logits: Tensor, ends: Tensor) -> Tensor:
    truth = _at_cells(ends, logits)
    # A tent spreads the true flow over the four searched cells around it.
    gaps = truth[:, :2, None] / 32 - tracking.window_offsets(logits, tracking.SEARCH_RADIUS)
    across, down = (1 - gaps.abs()).relu().unbind(1)
    shares = across * down
    return weighted_mean(-(shares * logits.log_softmax(1)).sum(1, keepdim=True), truth[:, -1:])


def _motion_loss(frame: Frame, middle: Tensor) -> Tensor:
    """Score the projected flow, both corrections of it, and the blend's side at occlusions."""
    losses = []
    for motion, weight in zip(frame.motions, (0.3, 0.7, 0.5), strict=True):
        truth, cell = _at_cells(middle, motion), 2 * middle.shape[2] // motion.shape[2]
        flows = torch.cat(motion[:, :4].chunk(2, 1)) * cell
        losses.append(weight * _flow_loss(flows, truth, cell // 2)[0])
    lean = frame.motions[1][:, 4:5]
    first, second = _at_cells(middle, lean)[:, 2:3].chunk(2)
    blend = functional.binary_cross_entropy_with_logits(lean, (1 + second - first) / 2)
    return torch.stack(losses).sum() + blend


def _picture_loss(image: Tensor, batch: dict[str, Any]) -> Tensor:
    """Score each frame's errors logarithmically, so that easy frames count as much as hard."""
    error = image - batch['images'][:, 1]
    mean, square = (e.mean((1, 2, 3), keepdim=True) for e in (error.abs(), error.square()))
    return 3 * (((mean + 1).log() + 0.3 * (square + 2).log()) * (1 - batch['cut'])).mean()


def _frame_losses(model: DainLive, batch: dict[str, Any], pair: Pair) -> dict[str, Tensor]:
    disparity = _stacked(batch['ends'])[:, 3:4] * _stacked(batch['measured'])
    first, second = layers.enlarge(disparity, 4, smooth=False).chunk(2)
    frame = model.draw(model.measure(pair, (first, second)), batch['time'])
    quality = 'accurate' if pair.accurate else 'fast'
    return {
        f'{quality} motion': _motion_loss(frame, _with_weights(batch['middle'], batch['cut'])),
        f'{quality} picture': _picture_loss(frame.image, batch),
    }


def _live_losses(model: DainLive, batch: dict[str, Any]) -> dict[str, Tensor]:
    ends = _with_weights(batch['ends'], batch['cut'])
    fast = model.track(batch['images'][:, 0], batch['images'][:, 2])
    accurate = model.improve(fast)
    logits, *tracks = accurate.estimates
    return {
        'search': 0.5 * _search_loss(logits, ends),
        'tracks': 0.7 * torch.stack([_track_loss(track, ends) for track in tracks]).sum(),
        'cut': functional.binary_cross_entropy_with_logits(fast.cut, batch['cut']),
        **_frame_losses(model, batch, fast),
        **_frame_losses(model, batch, accurate),
    }


def _dain_losses(model: Dain, batch: dict[str, Any]) -> dict[str, Tensor]:
    """DAIN's Charbonnier loss, with true flow and depth in the place of its pretrained parts."""
    ends = _with_weights(batch['ends'], batch['cut'])
    pair = model.prepare(batch['images'][:, 0], batch['images'][:, 2])
    error = (model.render(pair, batch['time']).image - batch['images'][:, 1]) / 255
    return {
        'picture': 20 * ((error.square() + 1e-12).sqrt() * (1 - batch['cut'])).mean(),
        'flow': _flow_loss(_at_cells(pair.flow, ends), ends, 4)[0],
        'order': _order_loss(_at_cells(-pair.log_depth, ends), ends),
    }


_FAST = 'encoder', 'search', 'tracker', 'fast_refiner8', 'fast_refiner4'
_ACCURATE = 'context', 'tracker16', 'tracker8', 'refiner4', 'refiner2', 'synthesiser'
_FINE = 'fine_tracker', 'fine_refiner', 'fine_context'
_TRIPLETS = triplets.render_triplet, triplets.record_triplet
OBJECTIVES = {
    'interpolation': Objective(_FAST + _ACCURATE, *_TRIPLETS, _live_losses),
    'fine-interpolation': Objective(_FAST + _ACCURATE + _FINE, *_TRIPLETS, _live_losses),
    'dain': Objective(
        ('flow', 'depth', 'kernels', 'context', 'synthesis'),
        triplets.render_triplet,
        functools.partial(triplets.record_triplet, multiple=Dain.MULTIPLE),
        _dain_losses,
    ),
}
