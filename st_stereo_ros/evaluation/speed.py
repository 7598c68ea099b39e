"""Times the estimator and the interpolator beside their peers, and stage by stage."""

import collections
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.geometry.images import to_rgb
from st_stereo_ros.runtime import create_runtime, graphs, replay
from st_stereo_ros.runtime.interpolation import CpuInterpolation, padded_image
from st_stereo_ros.runtime.plain import PlainRuntime
from st_stereo_ros.settings import EstimatorSettings, InterpolatorSettings
from st_stereo_ros.weights import load_model

Row = dict[str, str]
Pairs = Sequence[tuple[np.ndarray, np.ndarray]]
_WARM_UP = 3


def there_and_back(frames: Sequence[Any]) -> Iterator[Any]:
    """Play frames forwards and backwards for ever, so that each has a history that fits."""
    return itertools.cycle([*frames, *frames[-2:0:-1]])


def stereo_pairs(frames: Sequence[StereoFrame]) -> Pairs:
    """Return the left and right images."""
    return [(frame.left, frame.right) for frame in frames]


def consecutive_pairs(frames: Sequence[StereoFrame]) -> Pairs:
    """Return each left image with the next."""
    return list(itertools.pairwise(frame.left for frame in [*frames, *frames[-2:][:1]]))


def median_milliseconds(
    methods: Sequence[Callable], inputs: Sequence[tuple], repeats: int, warm_up: int = _WARM_UP
) -> list[float]:
    """Give each input to each method in turn, so that a machine's moods affect all alike."""
    seconds: list[list[float]] = [[] for _ in methods]
    for arguments in itertools.islice(there_and_back(inputs), warm_up + repeats):
        for method, times in zip(methods, seconds, strict=True):
            start = time.perf_counter()
            method(*arguments)
            times.append(time.perf_counter() - start)
    return [1000 * statistics.median(times[warm_up:]) for times in seconds]


def against_peer(methods: dict[str, Callable], pairs: Pairs, repeats: int, device: str) -> Row:
    """Time our method and a peer, which are given in that order. On a CPU they take turns."""
    (name, peer_name), (height, width) = methods, pairs[0][0].shape[:2]
    groups = [[*methods.values()]] if device == 'cpu' else [[each] for each in methods.values()]
    ours, peer = (t for group in groups for t in median_milliseconds(group, pairs, repeats))
    return {
        'Size': f'{width}x{height}',
        f'{name} ms': milliseconds(ours),
        f'{peer_name} ms': milliseconds(peer),
        f'Of {peer_name}': f'{ours / peer:.2f}',
        'ms a megapixel': milliseconds(ours * 1e6 / (width * height)),
    }


def milliseconds(value: float) -> str:
    """Write a time with the digits that matter."""
    return f'{value:.{1 if value >= 10 else 2}f}'


def finished(work: Callable[..., object], device: torch.device) -> Callable[..., None]:
    """Return `work`, made to wait for the device."""

    def call(*arguments: Any) -> None:
        work(*arguments)
        if device.type == 'cuda':
            torch.cuda.synchronize(device)

    return call


def estimator_stages(settings: EstimatorSettings, pairs: Pairs, repeats: int) -> list[Row]:
    """Time each stage of the network on a pair with history."""
    model, device = load_model(settings.model, settings.weights), torch.device(settings.device)
    if device.type == 'cuda':
        model, accurate = replay.halved(model), settings.quality == 'accurate'
        options = settings.disparity_range, *[accurate] * (settings.model == 'sts-live')
        runtime = PlainRuntime(model, device, *options)
    else:
        runtime = create_runtime(model, settings)
    return _stages(model, runtime, pairs, device, repeats)


def interpolator_stages(settings: InterpolatorSettings, pairs: Pairs, repeats: int) -> list[Row]:
    """Time each stage on one frame between two."""
    model: Any = load_model('dain-live', settings.weights)
    device, accurate = torch.device(settings.device), settings.quality == 'accurate'
    if device.type == 'cuda':
        model = replay.halved(model).to(device)
    else:
        runtime = CpuInterpolation(model, accurate)

    def interpolate(*images: np.ndarray) -> None:
        if device.type == 'cuda':
            ends = (padded_image(torch.tensor(image, device=device)) for image in images)
            model(*ends, torch.full((1, 1, 1, 1), 0.5, device=device), None, accurate)
        else:
            runtime(*map(to_rgb, images)).draw(0.5, False)()

    return _stages(model, interpolate, pairs, device, repeats)


def _stages(
    model: nn.Module, run: Callable, pairs: Pairs, device: torch.device, repeats: int
) -> list[Row]:
    """Note what a model's children are called with, and time each such call by itself."""
    capture = getattr(run, 'capture', functools.partial(graphs.capture, device=device))
    calls: list[tuple[str, Callable]] = []
    precision = torch.autocast(
        device.type, torch.float16, enabled=device.type == 'cuda', cache_enabled=False
    )

    def note(name: str, stage: nn.Module, arguments: Iterable) -> None:
        calls.append((name, functools.partial(stage.forward, *arguments)))

    for name, stage in model.named_children():
        stage.register_forward_pre_hook(functools.partial(note, name))
    totals: dict[str, float] = collections.defaultdict(float)
    with precision, torch.no_grad():
        for pair in itertools.islice(there_and_back(pairs), 2):
            calls.clear()
            run(*pair)
        works = [finished(capture(call), device) for _, call in calls]
        for (name, _), taken in zip(calls, median_milliseconds(works, [()], repeats), strict=True):
            totals[name] += taken
    return [{'Stage': name, 'ms': milliseconds(taken)} for name, taken in totals.items()]
