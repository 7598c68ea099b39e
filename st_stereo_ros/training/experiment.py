"""The thesis's own training (section 4.1), for its nine models and `sts-live`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros import weights
from st_stereo_ros.data.scene_flow import TwoPairs
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import disparity_errors, mean_scores
from st_stereo_ros.models import create_model, thesis
from st_stereo_ros.models.live import StsLive
from st_stereo_ros.models.thesis.early import Concatenated
from st_stereo_ros.models.thesis.late import FlowWarped, TruthFed
from st_stereo_ros.runtime.plain import padded_size
from st_stereo_ros.training.objective import Objective

MODELS = (*thesis.BUILDERS, 'sts-live')
_MIX = 0.75  # The share of the scored frame, where a model estimates both.


def build(name: str) -> torch.nn.Module:
    """Return an untrained network that this objective can train."""
    if name not in MODELS:
        raise StereoError(f'model must be one of {", ".join(MODELS)}, not {name!r}')
    return create_model(name)


def _whole(model: Any, pixels: int) -> int:
    return pixels + -pixels % model.MULTIPLE


def _disparities(model: Any, batch: dict[str, Any]) -> Tensor:
    """Return Bx1xHxW, or Bx2xHxW with the other frame's, from `TwoPairs` of any size."""
    height, width = batch['left'].shape[3:]
    live = isinstance(model, StsLive)
    rows, columns = (
        padded_size(height, width) if live else (_whole(model, n) for n in (height, width))
    )
    padding = 0, columns - width, 0, rows - height
    reach = _whole(model, batch['disparity_range'])

    def prepared(image: Tensor) -> Tensor:
        image = functional.pad(image.float(), padding, mode='replicate')
        return (
            0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:] if live else image
        )

    now, other = ([prepared(batch[side][:, i]) for side in ('left', 'right')] for i in (0, 1))
    state: tuple[Tensor, ...] | None = None
    if isinstance(model, TruthFed):
        state = (functional.pad(batch['disparity'][:, 1:].nan_to_num(), padding),)
    elif isinstance(model, Concatenated):
        state = model.describe(*other)
    elif live or isinstance(model, FlowWarped):
        with torch.no_grad():
            state = model(*other, None, reach)[1]
    maps = (model if live else model.estimate)(*now, state, reach)[0]
    return maps[:, ::2, :height, :width].float()  # Confidence lies between the two.


def _losses(model: Any, batch: dict[str, Any]) -> dict[str, Tensor]:
    estimates, truth = _disparities(model, batch), batch['disparity'].nan_to_num()
    shares = (
        {'disparity': 1} if estimates.shape[1] == 1 else {'disparity': _MIX, 'other': 1 - _MIX}
    )
    found = {}
    for i, (name, share) in enumerate(shares.items()):
        known = (truth[:, i] > 0) & (truth[:, i] < batch['disparity_range'])
        each = functional.smooth_l1_loss(estimates[:, i], truth[:, i], reduction='none')
        found[name] = share * (each * known).sum() / known.sum().clamp(min=1)
    return found


@torch.no_grad()
def predict(model: torch.nn.Module, sample: TwoPairs, disparity_range: int) -> np.ndarray:
    """Return the HxW disparity of a whole sample's scored frame."""
    device, training = next(model.parameters()).device, model.training
    batch = {
        key: torch.tensor(each, device=device)[None] for key, each in sample._asdict().items()
    }
    disparity = _disparities(model.eval(), batch | {'disparity_range': disparity_range})
    model.train(training)
    return disparity[0, 0].cpu().numpy()


def mean_error(model: torch.nn.Module, samples: Iterable[TwoPairs], disparity_range: int) -> float:
    """Return the thesis's measure: the percentage of pixels over 3 px off, averaged by sample."""
    scores = (
        disparity_errors(predict(model, s, disparity_range), s.disparity[0]) for s in samples
    )
    return mean_scores(scores)['bad-3']


def fitting_start(
    name: str, model: torch.nn.Module, start: str
) -> tuple[dict[str, Tensor], dict[str, Any], list[str]]:
    """Return the tensors of `start` that fit a model, its record, and a line on each one lacking.

    Shipped names mean LEAStereo's weights for all its variants. A flow network stays frozen, so
    one that `start` lacks comes from the shipped `sts-lf2i`.
    """
    given, record = weights.read(
        weights.locate(name if name == 'sts-live' else 'leastereo', start)
    )
    if isinstance(model, FlowWarped) and not any(key.startswith('flow.') for key in given):
        shipped = weights.read(weights.locate('sts-lf2i', 'general'))[0]
        given |= {key: tensor for key, tensor in shipped.items() if key.startswith('flow.')}
    fitting, lacking = {}, []
    for key, tensor in model.state_dict().items():
        if key not in given:
            lacking.append(f'{key}: absent')
        elif given[key].shape != tensor.shape:
            lacking.append(f'{key}: {list(given[key].shape)} given, {list(tensor.shape)} needed')
        else:
            fitting[key] = given[key]
    if not any(key.startswith(('feature.', 'encoder.')) for key in fitting):
        raise StereoError(f'{start} does not fit {name}')
    return fitting, record, lacking


_THESIS_PARTS = 'feature', 'matching', 'time_matching', 'space_time0', 'space_time1', 'refiner'
# Flow is frozen as the thesis's RAFT is, and with it the features that `sts-live` gives it.
_LIVE_PARTS = 'aggregator', 'refiner', 'upsampler', 'selector'
OBJECTIVES = {
    'thesis': Objective(
        _THESIS_PARTS + _LIVE_PARTS, None, None, _losses, needs=('flow', 'encoder', 'tracker')
    )
}
