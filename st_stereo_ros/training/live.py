"""Objectives for `sts-live`: stereo, flow and fusion, apart or together."""

import functools
from typing import Any

import torch
from torch import Tensor

from st_stereo_ros.models.live import Match, State, StsLive
from st_stereo_ros.training import batches, clips, losses
from st_stereo_ros.training.objective import Objective

Batch = dict[str, Any]
Losses = dict[str, Tensor]


def _match(model: StsLive, batch: Batch, accurate: bool) -> Match:
    return model.match(batch['left'], batch['right'], batch['disparity_range'], accurate)


def _match_losses(model: StsLive, batch: Batch, match: Match) -> Losses:
    truth, reach = batch['disparity'], batch['disparity_range']
    weights = losses.disparity_weights(truth, reach)
    maps = model.enlarge(match.disparity, match.certainty, match, batch['left'])
    disparity, confidence = maps.split(1, 1)
    cells = losses.cell_truth(truth), weights[..., 1::4, 1::4]
    choices = torch.stack(
        [losses.choice_loss(made, logits, *cells) for made, logits in match.steps]
    )
    found = {
        'coarse': 0.5 * losses.histogram_loss(match.coarse_logits, truth, weights),
        'choice': 0.7 * choices.mean(),
        'disparity': losses.log_l1(disparity, truth, weights),
        'confidence': 0.4 * losses.confidence_loss(confidence, disparity, truth, reach),
    }
    return _named(found, match)


def _named(found: Losses, match: Match) -> Losses:
    return {'deep ' * match.accurate + name: loss for name, loss in found.items()}


def _stereo_losses(qualities: tuple[bool, ...], model: StsLive, batch: Batch) -> Losses:
    found: Losses = {}
    for accurate in qualities:
        found |= _match_losses(model, batch, _match(model, batch, accurate))
    return found


def _flow_losses(model: StsLive, batch: Batch) -> Losses:
    levels = model.pyramid(model.encoder(torch.cat([batch['now'], batch['before']])))
    now, before = zip(*(level.chunk(2) for level in levels), strict=True)
    return {'flow': losses.flow_loss(model.tracker(*now, *before), batch['flow'], batch['seen'])}


def _time_major(batch: Batch) -> Batch:
    """Turn BxTx... into (T*B)x..., so that all frames are matched at once."""
    return {
        name: value.transpose(0, 1).flatten(0, 1) if torch.is_tensor(value) else value
        for name, value in batch.items()
    }


def _history_losses(model: StsLive, batch: Batch, matches: list[Match]) -> Losses:
    """Fuse time-major matches frame by frame. Only the looks and the selectors learn from it."""
    description = model.describe(matches[0].context.detach(), batch['left'])
    count = len(batch['left']) // clips.FRAMES
    with torch.no_grad():
        pyramid = description[1:]
        motions = model.tracker(*(p[count:] for p in pyramid), *(p[:-count] for p in pyramid))[0]
    truth, reach = losses.cell_truth(batch['disparity'])[count:], batch['disparity_range']
    weights = (truth < reach - 4).float()
    found: Losses = {}
    for match in matches:
        state: State | None = None
        made = []
        for frame, motion in enumerate([None, *motions.chunk(clips.FRAMES - 1)]):
            parts = (x.detach().chunk(clips.FRAMES)[frame] for x in match[:6])
            present = Match(*parts, [], match.accurate)  # type: ignore[call-arg, arg-type]
            seen = tuple(x.chunk(clips.FRAMES)[frame] for x in description)
            fused = model.fuse(present, seen, state, motion)
            state = (fused.state[0].detach(), fused.state[1].detach(), *seen)
            made.append((*fused.state[:2], *fused.choice))
        disparity, certainty, hypotheses, logits = map(torch.cat, zip(*made[1:], strict=True))
        hypotheses = hypotheses.detach()
        # Only the difference from the single pair is logged; that changes no gradient.
        gain = losses.log_l1(disparity, truth, weights)
        gain = gain - losses.log_l1(hypotheses[:, :1], truth, weights)
        followed = weights * batch['follows'][count:]
        jitter = losses.jitter_loss(disparity, hypotheses, logits, truth, followed)
        each = {
            'pick': 0.3 * losses.choice_loss(hypotheses, logits, truth, weights),
            'gain': 3 * gain,
            'blunder': 8 * losses.blunder_loss(hypotheses, logits, truth, weights),
            # The deep stages leave less noise to smooth away, and more detail to lose by it.
            'jitter': (0.6 if match.accurate else 1.7) * jitter,
            'trust': losses.confidence_loss(certainty.sigmoid(), disparity, truth, reach),
        }
        found |= _named(each, match)
    return found


def _fusion_losses(qualities: tuple[bool, ...], model: StsLive, batch: Batch) -> Losses:
    batch = _time_major(batch)
    return _history_losses(model, batch, [_match(model, batch, deep) for deep in qualities])


def _video_losses(model: StsLive, batch: Batch) -> Losses:
    batch = _time_major(batch)
    matches = [_match(model, batch, accurate) for accurate in _BOTH]
    found = _history_losses(model, batch, matches)
    for match in matches:
        found |= _match_losses(model, batch, match)
    # Flow shares the encoder with stereo, which matters more.
    return found | {'flow': 0.2 * _flow_losses(model, batch)['flow']}


_BOTH = False, True
_FAST = ('encoder', 'aggregator', 'refiner', 'upsampler')
_DEEP = tuple(f'deep_{part}' for part in (*_FAST, 'finisher'))
_FLOW = ('pyramid', 'tracker')
_FUSION = ('looks', 'selector', 'deep_selector')
_PAIRS = batches.render_pair, batches.record_pair
_CLIPS = clips.render_clip, clips.record_clip
OBJECTIVES = {
    'stereo': Objective(_FAST, *_PAIRS, functools.partial(_stereo_losses, (False,))),
    'both-stereo': Objective(_FAST + _DEEP, *_PAIRS, functools.partial(_stereo_losses, _BOTH)),
    'kitti': Objective(
        _FAST[1:] + _DEEP,
        *_PAIRS,
        functools.partial(_stereo_losses, _BOTH),
        needs=_FAST + _DEEP,
        real_share=0.7,
    ),
    'flow': Objective(
        _FLOW, clips.render_motion, clips.record_motion, _flow_losses, needs=('encoder',)
    ),
    'fusion': Objective(
        _FUSION[:2], *_CLIPS, functools.partial(_fusion_losses, (False,)), needs=_FAST + _FLOW
    ),
    'both-fusion': Objective(
        _FUSION, *_CLIPS, functools.partial(_fusion_losses, _BOTH), needs=_FAST + _DEEP + _FLOW
    ),
    'video': Objective(
        _FAST + _DEEP + _FLOW + _FUSION, clips.render_video, clips.record_video, _video_losses
    ),
}
