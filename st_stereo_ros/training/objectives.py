"""What a recipe can train: which parts, on which samples, against which losses."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from st_stereo_ros.data.synthetic.scene import Scene
from st_stereo_ros.models.live import StsLive
from st_stereo_ros.training import batches, clips, losses
from st_stereo_ros.training.batches import Sample


@dataclasses.dataclass(frozen=True)
class Objective:
    """The trainer's whole knowledge of a model."""

    parts: tuple[str, ...]  # The submodules that learn.
    render: Callable[[Scene], Sample]
    record: Callable[[Sample, np.random.Generator, int], Sample]
    losses: Callable[[Any, dict[str, Any]], dict[str, Tensor]]  # Of a model and a batch.
    needs: tuple[str, ...] = ()  # The submodules that must be trained already.


def _weights(truth: Tensor, disparity_range: int) -> Tensor:
    """Ignore pixels beyond the range, and discount those left of the right image.

    Sky is discounted too, or the model would take every bare wall for it.
    """
    columns = torch.arange(truth.shape[3], device=truth.device)
    doubtful = (columns < truth) | (truth < 0.01)
    return (truth < disparity_range - 4) * torch.where(doubtful, 0.2, 1.0)


def _stereo_losses(model: StsLive, batch: dict[str, Any], accurate: bool) -> dict[str, Tensor]:
    truth = batch['disparity']
    weights = _weights(truth, batch['disparity_range'])
    match = model.match(batch['left'], batch['right'], batch['disparity_range'], accurate)
    maps = model.enlarge(match.disparity, match.certainty, match, batch['left'])
    disparity, confidence = maps.split(1, 1)
    cells = losses.cell_truth(truth), weights[..., 1::4, 1::4]
    choices = torch.stack([losses.choice_loss(*made, *cells) for made in match.steps])
    return {
        'coarse': 0.5 * losses.histogram_loss(match.coarse_logits, truth, weights),
        'choice': 0.7 * choices.mean(),
        'disparity': losses.log_l1(disparity, truth, weights),
        'confidence': 0.4 * losses.confidence_loss(confidence, disparity, truth),
    }


def _flow_losses(model: StsLive, batch: dict[str, Any]) -> dict[str, Tensor]:
    levels = model.pyramid(model.encoder(torch.cat([batch['now'], batch['before']])))
    now, before = zip(*(level.chunk(2) for level in levels), strict=True)
    return {'flow': losses.flow_loss(model.tracker(*now, *before), batch['flow'], batch['seen'])}


def _fusion_losses(model: StsLive, batch: dict[str, Any], accurate: bool) -> dict[str, Tensor]:
    state, per_frame = None, []
    for frame in range(clips.FRAMES):
        left, right, truth = (batch[name][:, frame] for name in ('left', 'right', 'disparity'))
        match = model.match(left, right, batch['disparity_range'], accurate)
        fused = model.fuse(match, state)
        disparity, certainty, *description = fused.state
        state = (disparity.detach(), certainty.detach(), *description)
        if not frame:
            continue
        weights = _weights(truth, batch['disparity_range'])[..., 1::4, 1::4]
        truth = losses.cell_truth(truth)
        hypotheses, logits = fused.choice
        # Only the difference from the single pair is logged; that changes no gradient.
        alone = losses.log_l1(match.disparity, truth, weights)
        per_frame.append(
            {
                'choice': 0.3 * losses.choice_loss(hypotheses, logits, truth, weights),
                'gain': 3 * (losses.log_l1(disparity, truth, weights) - alone),
                'confidence': losses.confidence_loss(certainty.sigmoid(), disparity, truth),
            }
        )
    return {name: torch.stack([f[name] for f in per_frame]).mean() for name in per_frame[0]}


def _for_qualities(
    losses_of: Callable[[StsLive, dict[str, Any], bool], dict[str, Tensor]], *accurate: bool
) -> Callable[[StsLive, dict[str, Any]], dict[str, Tensor]]:
    """Let one batch teach either quality or both, as rendering it is the dearer part on a GPU."""
    return lambda model, batch: {
        'deep ' * deep + name: loss
        for deep in accurate
        for name, loss in losses_of(model, batch, deep).items()
    }


_FAST = ('encoder', 'aggregator', 'refiner', 'upsampler')
_DEEP = tuple(StsLive.DEEP + part for part in (*_FAST, 'finisher'))
_FLOW = ('pyramid', 'tracker')
_PAIRS = batches.render_pair, batches.record_pair
_CLIPS = clips.render_clip, clips.record_clip
OBJECTIVES = {
    'stereo': Objective(_FAST, *_PAIRS, _for_qualities(_stereo_losses, False)),
    'deep-stereo': Objective(
        _DEEP, *_PAIRS, _for_qualities(_stereo_losses, True), needs=('encoder',)
    ),
    'both-stereo': Objective(_FAST + _DEEP, *_PAIRS, _for_qualities(_stereo_losses, False, True)),
    'flow': Objective(
        _FLOW, clips.render_motion, clips.record_motion, _flow_losses, needs=('encoder',)
    ),
    'fusion': Objective(
        ('looks', 'selector'), *_CLIPS, _for_qualities(_fusion_losses, False), needs=_FAST + _FLOW
    ),
    'both-fusion': Objective(
        ('looks', 'selector', 'deep_selector'),
        *_CLIPS,
        _for_qualities(_fusion_losses, False, True),
        needs=_FAST + _DEEP + _FLOW,
    ),
}
