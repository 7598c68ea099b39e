"""Times the thesis's models, whose speed does not depend on their weights."""

import torch
from torch.nn import functional

from st_stereo_ros.evaluation import speed
from st_stereo_ros.models import create_model, layers, thesis
from st_stereo_ros.models.thesis.cells import FEATURES, STRIDE
from st_stereo_ros.models.thesis.volume import concatenate, convolve_volume
from st_stereo_ros.runtime.plain import PlainRuntime, padded_size

_REPEATS = 3


def models(pairs: speed.Pairs, device: torch.device, disparity_range: int) -> list[speed.Row]:
    """Time a pair with history, for each model that needs no ground truth."""
    rows = []
    for name in (name for name in thesis.BUILDERS if name != 'sts-lfgtf'):
        model = create_model(name).eval()
        layers.use_channels_last(model)
        runtime = PlainRuntime(model, device, disparity_range)
        (taken,) = speed.median_milliseconds([runtime], pairs, _REPEATS, warm_up=1)
        rows.append({'Model': name, 'ms': f'{taken:.0f}'})
    return rows


def first_convolution(
    size: tuple[int, ...], device: torch.device, disparity_range: int
) -> list[speed.Row]:
    """Time it with and without the concatenated volume, for images of a height and width."""
    cells = [side // STRIDE for side in padded_size(size[0], size[1], 8 * STRIDE)]
    left, right = torch.randn(2, 1, FEATURES, *cells, device=device)
    weight = torch.randn(FEATURES, 2 * FEATURES, 3, 3, 3, device=device)
    levels = disparity_range // STRIDE
    methods = {
        'Plain': lambda: functional.conv3d(concatenate(left, right, levels), weight, padding=1),
        'Without the volume': lambda: convolve_volume(left, right, weight, levels),
    }
    works = [speed.finished(method, device) for method in methods.values()]
    times = speed.median_milliseconds(works, [()], _REPEATS, warm_up=1)
    return [
        {'First convolution': name, 'ms': speed.milliseconds(taken)}
        for name, taken in zip(methods, times, strict=True)
    ]
