"""Runs `dain-live` on arrays: through OpenVINO and Numba on a CPU, as recorded graphs on CUDA."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.models.interpolation.live import DainLive, Pair
from st_stereo_ros.runtime import replay
from st_stereo_ros.runtime.cache import recall
from st_stereo_ros.runtime.replay import Replay

_MIN_SIDE = 64


class Tracked(NamedTuple):
    """What a runtime has found out about two frames. All of it is the caller's to keep."""

    track: np.ndarray  # The first frame's, 5xhxw.
    cut: np.ndarray  # One logit.
    grey: np.ndarray  # Both frames at a quarter of their padded size, in 0..1.
    # Starts on the frame at a time. What it returns waits for the uint8 HxWx3 image and, if they
    # were asked for, the 2x2xHxW flows.
    draw: Callable[[float, bool], Callable[[], list[np.ndarray]]]


def _margins(size: tuple[int, ...]) -> list[int]:
    return [max(-side % DainLive.MULTIPLE, _MIN_SIDE - side) for side in size[:2]]


class CpuInterpolation:
    """Takes over a model, and replaces each of its stages with a fast equivalent."""

    name = 'OpenVINO fp32'

    def __init__(self, model: DainLive, accurate: bool) -> None:
        from st_stereo_ros.runtime.compiled import CompiledStage
        from st_stereo_ros.runtime.interpolation_kernels import KERNELS

        self._model, self._accurate = model, accurate
        for name, stage in model.named_children():
            kernel = KERNELS.get(type(stage))
            setattr(model, name, kernel() if kernel else CompiledStage(stage))

    def __call__(self, *maps: np.ndarray) -> Tracked:
        """Track two uint8 HxWx3 images, which their float32 HxW disparities may follow."""
        first, second, *measured = map(self._tensor, maps)
        disparities: Any = tuple(measured) or None
        pair = self._model.prepare(first, second, disparities, self._accurate)
        # The next pair would overwrite a compiled stage's outputs. NumPy copies them, since
        # torch's threads would compete with OpenVINO's.
        track, hidden, cut, *features = (
            torch.from_numpy(each.numpy().copy('K'))
            for each in (pair.track, pair.hidden, pair.cut, *pair.features)
        )
        pair = Pair(pair.images, tuple(features), track, hidden, cut, pair.accurate, ())

        def draw(time: float, flows: bool) -> Callable[[], list[np.ndarray]]:
            return functools.partial(self._draw, pair, maps[0].shape[:2], time, flows)

        return Tracked(track.numpy()[0], cut.numpy(), pair.images[2].numpy().mean(1), draw)

    def _draw(
        self, pair: Pair, size: tuple[int, ...], time: float, flows: bool
    ) -> list[np.ndarray]:
        frame = self._model.draw(pair, torch.full((1, 1, 1, 1), time))
        planes = frame.image.numpy()[0, :, : size[0], : size[1]]
        image = cv2.merge(
            [cv2.addWeighted(plane, 1, plane, 0, 0, dtype=cv2.CV_8U) for plane in planes]
        )
        return [image, frame.flows.numpy()[..., : size[0], : size[1]]][: 1 + flows]

    @staticmethod
    def _tensor(image: np.ndarray) -> Tensor:
        bottom, right = _margins(image.shape)
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        return torch.from_numpy(np.atleast_3d(padded)).permute(2, 0, 1)[None]


def padded_image(image: Tensor) -> Tensor:
    """Turn an HxW or HxWxC tensor into the model's 1xCxHxW."""
    bottom, right = _margins(image.shape)
    planes = torch.atleast_3d(image).permute(2, 0, 1)[None].float()
    return functional.pad(planes, (0, right, 0, bottom), 'replicate')


def _track(accurate: bool, model: DainLive, *maps: Tensor) -> tuple[Tensor, ...]:
    """Return the first three members of `Tracked`, then what `_draw` takes."""
    first, second, *measured = map(padded_image, maps)
    disparities: Any = tuple(measured) or None
    pair = model.prepare(first, second, disparities, accurate)
    found = pair.track[0], pair.cut, pair.images[2].mean(1)
    return *found, pair.track, pair.hidden, *pair.images, *pair.features


def _draw(
    accurate: bool, size: tuple[int, ...], model: DainLive, time: Tensor, *found: Tensor
) -> tuple[Tensor, Tensor]:
    (height, width), (track, hidden), images, features = size, found[:2], found[2:5], found[5:]
    frame = model.draw(Pair(images, features, track, hidden, time, accurate, ()), time)
    image = frame.image[0, :, :height, :width].permute(1, 2, 0).round().clamp(0, 255).byte()
    return image.contiguous(), frame.flows[..., :height, :width].contiguous()


class CudaInterpolation:
    """Replays one graph for each pair of frames, and another for each time."""

    name = replay.RECORDED

    def __init__(
        self, model: DainLive, device: torch.device, accurate: bool, compile_kernels: bool = False
    ) -> None:
        self._models = model.to(device), replay.halved(model)
        self._device = device if device.type == 'cuda' else -1
        self._accurate, self._compile = accurate, compile_kernels
        self._replays: OrderedDict[tuple, tuple[Replay, Replay]] = OrderedDict()

    def __call__(self, *maps: np.ndarray) -> Tracked:
        """See `CpuInterpolation`."""
        with torch.cuda.device(self._device):
            key = maps[0].shape, len(maps) > 2
            tracker, drawer = recall(self._replays, key, lambda: self._record(*key))
            outputs = tracker(*maps)
            kept = [each.clone() for each in outputs[3:]]
            track, cut, grey = tracker.fetch(*outputs[:3])
        self.name = drawer.name

        def draw(time: float, flows: bool) -> Callable[[], list[np.ndarray]]:
            with torch.cuda.device(self._device):
                drawer.hold(*kept)
                return functools.partial(drawer.fetch, *drawer(_moment(time))[: 1 + flows])

        return Tracked(track, cut, grey, draw)

    def _record(self, shape: tuple[int, ...], measured: bool) -> tuple[Replay, Replay]:
        maps = [replay.moving_pattern(shape, shift) for shift in (0, 6)]
        maps += [np.ones(shape[:2], np.float32)] * (2 * measured)
        work: Callable = functools.partial(_track, self._accurate)
        tracker = Replay(work, self._models, maps, [0.25], self._compile)
        outputs = tracker(*maps)
        tracker.fetch(outputs[0])
        work = functools.partial(_draw, self._accurate, shape[:2])
        return tracker, Replay(
            work, self._models, [_moment(0.5), *outputs[3:]], [8], self._compile
        )


def _moment(time: float) -> np.ndarray:
    return np.full((1, 1, 1, 1), time, np.float32)
