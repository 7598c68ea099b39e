"""Teaches the `fast` stages from lessons, for as long as there is time."""

import functools
from collections.abc import Callable, Iterator, Sequence

from torch import nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.models import layers
from st_stereo_ros.training.batches import SceneBatches, record_pair, render_pair
from st_stereo_ros.training.gradients import Gradients
from st_stereo_ros.training.lessons import Lesson, crop
from st_stereo_ros.training.live import OBJECTIVES
from st_stereo_ros.training.optimiser import make_optimisers
from st_stereo_ros.training.recipe import Recipe

# The encoder stays as it is, since flow reads it. That also leaves `accurate` untouched.
PARTS = ('aggregator', 'refiner', 'upsampler')
_REAL_SHARE = 0.8  # The other samples are generated, and keep up what the recording lacks.
_CROP, _SMALLEST = (192, 448), 96
_RATE = 0.002
_WARM_UP_STEPS = 20


def learn(
    model: nn.Module, lessons: Sequence[Lesson], remaining: Callable[[], float]
) -> Iterator[None]:
    """Train `PARTS` in place, yielding after each step, while `remaining` falls from 1 to 0."""
    height, width = (
        min(limit, *(lesson.views.shape[axis] // 32 * 32 for lesson in lessons))
        for axis, limit in enumerate(_CROP, 1)
    )
    if min(height, width) < _SMALLEST:
        raise StereoError(f'adapting needs images of at least {_SMALLEST} px a side, once scaled')
    recipe = Recipe('stereo', 1, batch=2, height=height, width=width, reuse=6, seed=21)
    objective = OBJECTIVES[recipe.objective]
    real = functools.partial(crop, lessons, (height, width))
    batches = SceneBatches(recipe, render_pair, record_pair, real, _REAL_SHARE)
    layers.use_channels_last(model)
    learning = [w.requires_grad_() for p in PARTS for w in model.get_submodule(p).parameters()]
    optimisers = make_optimisers(learning, _RATE, 0)
    gradients = Gradients(functools.partial(objective.losses, model), learning, False)
    step = 0
    while (share := remaining()) > 0:
        gradients(batches[step])
        step += 1
        warmth = step / _WARM_UP_STEPS  # Held high, the rate would fit a few scenes too closely.
        for optimiser in optimisers:
            rate = min(warmth, warmth**-0.5) * share * optimiser.defaults['lr']
            optimiser.param_groups[0]['lr'] = rate
            optimiser.step()
        yield
