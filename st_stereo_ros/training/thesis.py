"""Objectives for `leastereo` and `sts-lf2i`: the backbone, then flow, then the auto-encoder."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.data.synthetic.scene import Scene
from st_stereo_ros.models.thesis.cells import STRIDE, resize
from st_stereo_ros.models.thesis.leastereo import LeaStereo, standardise
from st_stereo_ros.models.thesis.readout import pixel_logits, regress
from st_stereo_ros.models.thesis.start import CARRIED
from st_stereo_ros.training import batches, clips, losses
from st_stereo_ros.training.batches import Sample
from st_stereo_ros.training.objective import Objective

# One range, as the normalisation's statistics depend on it. No weight belongs to a disparity, so
# the result serves longer ranges too.
DISPARITY_RANGE = 96
_CENTRES = ..., slice(1, None, STRIDE), slice(1, None, STRIDE)


def render_colour_pair(scene: Scene) -> Sample:
    """Render both views at time zero in RGB, each with its disparity."""
    views = scene.view(), scene.view(right=True)
    return {
        name: np.stack([getattr(v, name) for v in views]) for name in ('radiance', 'disparity')
    }


def record_colour_pair(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record a pair with colour or grey cameras, as 3xHxW, and draw how to misstandardise it."""
    radiance, seed = rendered['radiance'], rng.integers(2**63)
    colour = rng.random() < 0.5
    planes = np.moveaxis(radiance, 3, 0) if colour else [np.stack([*map(batches.grey, radiance)])]
    # One seed gives every channel the same mirroring and the same faults.
    recorded = [
        batches.record_pair(rendered | {'radiance': plane}, np.random.default_rng(seed), use)
        for plane in planes
    ]
    sample = recorded[0]
    for side in ('left', 'right'):
        image = np.concatenate([channel[side] for channel in recorded])
        if colour:
            spread = seed % 4  # Grey levels of noise that the channels do not share.
            grain = rng.integers(-spread, spread + 1, image.shape, np.int16)
            sample[side] = (image + grain).clip(0, 255).astype(np.uint8)
        else:
            sample[side] = image.repeat(3, 0)
    # Within a whole image, a part of a crop's size is fainter than the whole, and off its mean.
    tone = np.exp(rng.uniform(-1.1, 0.2)), rng.normal(0, 0.4)
    return sample | {'tone': np.array(tone, np.float32).reshape(2, 1, 1)}


def _surprise(logits: Tensor, position: Tensor, weights: Tensor) -> Tensor:
    """Return the cross-entropy of BxDxHxW logits against BxKxHxW places between their levels."""
    position = position.clamp(0, logits.shape[1] - 1.001)
    below, surprise = position.long(), -logits.log_softmax(1)
    each = torch.lerp(surprise.gather(1, below), surprise.gather(1, below + 1), position.frac())
    return losses.weighted_mean(each, weights)


def _feature_loss(left: Tensor, right: Tensor, truth: Tensor) -> Tensor:
    """Ask that of a row's right features, the true match be the nearest to the left one.

    This teaches the features directly, long before the matching network could.
    """
    left, right = (features.float().permute(0, 2, 3, 1) for features in (left, right))
    with torch.autocast(left.device.type, enabled=False):
        squares = left.square().sum(3)[..., None] + right.square().sum(3)[:, :, None]
        distances = (squares - 2 * left @ right.mT).clamp(min=1e-2)
    truth = truth[..., ::STRIDE, ::STRIDE]
    match = torch.arange(truth.shape[3], device=truth.device) - truth / STRIDE
    weights = losses.disparity_weights(truth, STRIDE * truth.shape[3]) * (match >= 0)
    return _surprise(-3 * distances.log().permute(0, 3, 1, 2), match, weights)


def _match(model: LeaStereo, left: Tensor, right: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the costs, and logits of their shape from two early layers' carried channels.

    All paths to the costs pass through a twelfth of the image's size, and learn slowly until what
    enters them is a good match already.
    """
    early: list[Tensor] = []
    with contextlib.ExitStack() as hooks:
        for unit in (model.matching.stem1, model.matching.skips['4']):
            hooks.enter_context(unit.register_forward_hook(lambda *call: early.append(call[2])))
        costs = model.costs(left, right, DISPARITY_RANGE)[:, 0]
    means = (volume[:, :CARRIED].float().mean(1, keepdim=True) for volume in early)
    return costs, [3 * resize(mean, costs.shape[1:])[:, 0] for mean in means]


def _backbone_losses(model: LeaStereo, batch: dict[str, Any]) -> dict[str, Tensor]:
    truth, (contrast, offset) = batch['disparity'], batch['tone'].repeat(2, 1, 1, 1).split(1, 1)
    images = standardise(torch.cat([batch['left'], batch['right']])) * contrast + offset
    left, right = model.feature(images).chunk(2)
    costs, early = _match(model, left, right)
    # Enlarged costs would be nine times as many, and equal to these at the cells' centres.
    logits = pixel_logits(costs)
    weights = losses.disparity_weights(truth, DISPARITY_RANGE)
    cells = (functional.pixel_unshuffle(x, STRIDE) for x in (truth, weights))
    level = (truth[_CENTRES] - 1) / STRIDE
    disparity = regress(logits, model.matching.reach)[:, :1]
    # Where the truth cannot be found, every disparity should look alike, and confidence be low.
    unevenness = logits.logsumexp(1, keepdim=True) - logits.mean(1, keepdim=True)
    hopeless = truth[_CENTRES] > DISPARITY_RANGE + 4
    return {
        'costs': _surprise(logits, *cells),
        'disparity': 0.5 * losses.log_l1(disparity, truth[_CENTRES], weights[_CENTRES]),
        'early': 0.4 * torch.stack([_surprise(e, level, weights[_CENTRES]) for e in early]).sum(),
        'features': 0.3 * _feature_loss(left, right, truth),
        'doubt': 0.3 * ((unevenness - np.log(DISPARITY_RANGE)) * hopeless).mean(),
    }


def _flow_losses(model: Any, batch: dict[str, Any]) -> dict[str, Tensor]:
    flow = model.flow
    estimates = flow.tracker(*flow.describe(batch['now']), *flow.describe(batch['before']))
    return {'flow': losses.flow_loss(estimates, batch['flow'], batch['seen'])}


def _fusion_losses(model: LeaStereo, batch: dict[str, Any]) -> dict[str, Tensor]:
    model.eval()  # The backbone's statistics must stay as they are.
    left, right, truth = (batch[name] for name in ('left', 'right', 'disparity'))
    _, state = model(left[:, 0], right[:, 0], None, DISPARITY_RANGE)
    gains = []
    for frame in range(1, clips.FRAMES):
        maps, state = model(left[:, frame], right[:, frame], state, DISPARITY_RANGE)
        target = truth[:, frame], losses.disparity_weights(truth[:, frame], DISPARITY_RANGE)
        # Only the difference from the single pair is logged; that changes no gradient.
        gains.append(losses.log_l1(maps[:, :1], *target) - losses.log_l1(state[0], *target))
    return {'gain': torch.stack(gains).mean()}


_BACKBONE = ('feature', 'matching')
OBJECTIVES = {
    'thesis-backbone': Objective(
        _BACKBONE, render_colour_pair, record_colour_pair, _backbone_losses
    ),
    'thesis-flow': Objective(('flow',), clips.render_motion, clips.record_motion, _flow_losses),
    'thesis-fusion': Objective(
        ('refiner',),
        clips.render_clip,
        clips.record_clip,
        _fusion_losses,
        needs=(*_BACKBONE, 'flow'),
    ),
}
