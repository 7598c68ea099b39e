"""The CUDA runtime: half precision, pinned buffers and CUDA graphs, checked before use."""

import copy
import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from st_stereo_ros.models import layers
from st_stereo_ros.models.live import State
from st_stereo_ros.models.stereo import DetailFilter
from st_stereo_ros.runtime import graphs
from st_stereo_ros.runtime.plain import PlainRuntime

_SIZES_KEPT = 3
# The fast path is refused if more than this share of pixels differs from plain fp32 by over
# one pixel of disparity or 0.1 of confidence. Rounding flips a few near-ties in any case.
_MAX_MISMATCH = 0.02
_Forward = Callable[[Tensor, Tensor, State | None], tuple[Tensor, State]]
_log = logging.getLogger(__name__)


def _halved(model: nn.Module) -> nn.Module:
    """Return a copy whose weights need no conversion under autocast."""
    model = copy.deepcopy(model)
    layers.use_channels_last(model)
    for layer in model.modules():
        if hasattr(layer, 'kernel_size') and not isinstance(layer, DetailFilter):
            layer.half()
    return model


class _Replay:
    """The whole of one frame's work on fixed buffers, for one shape of input."""

    def __init__(self, forward: _Forward, images: list[np.ndarray], device: torch.device) -> None:
        self._device = device
        pinned = device.type == 'cuda'
        self._host = [torch.zeros(i.shape, dtype=torch.uint8, pin_memory=pinned) for i in images]
        left, right = self._inputs = [image.to(device, copy=True) for image in self._host]

        def half(state: State | None) -> tuple[Tensor, State]:
            with torch.autocast(device.type, torch.float16, cache_enabled=False):
                return forward(left, right, state)

        self._maps, self.state = half(None)
        self._host_maps = torch.empty(self._maps.shape, pin_memory=pinned)

        def work(history: bool) -> None:
            maps, state = half(self.state if history else None)
            for kept, new in zip((self._maps, *self.state), (maps, *state), strict=True):
                kept.copy_(new)

        self._first = graphs.capture(lambda: work(False), device)
        self._later = graphs.capture(lambda: work(True), device)

    def __call__(self, images: list[np.ndarray], state: State | None) -> np.ndarray:
        for image, host, on_device in zip(images, self._host, self._inputs, strict=True):
            np.copyto(host.numpy(), image)
            on_device.copy_(host, non_blocking=True)
        if state is not None and state is not self.state:  # The encoding changed mid-stream.
            for kept, given in zip(self.state, state, strict=True):
                kept.copy_(given)
        (self._first if state is None else self._later)()
        self._host_maps.copy_(self._maps)  # Waits for the device.
        return self._host_maps.numpy().copy()


class CudaRuntime(PlainRuntime):
    """Replays recorded graphs, or falls back to plain torch where they fail or disagree."""

    name = 'CUDA graphs, fp16'

    def __init__(
        self, model: nn.Module, device: torch.device, disparity_range: int, accurate: bool
    ) -> None:
        super().__init__(model, device, disparity_range, accurate)
        self._half = PlainRuntime(_halved(model), device, *self._options)
        self._replays: dict[tuple, _Replay | None] = {}

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `PlainRuntime`."""
        with torch.cuda.device(self.device if self.device.type == 'cuda' else -1):
            key = left.shape, right.shape
            replay = self._replays.pop(key) if key in self._replays else self._record(left, right)
            self._replays[key] = replay
            if len(self._replays) > _SIZES_KEPT:
                del self._replays[next(iter(self._replays))]
            self.name = CudaRuntime.name if replay else PlainRuntime.name
            if replay is None:
                return super().__call__(left, right)
            disparity, confidence = replay([left, right], self._state)
            self._state = replay.state
            return disparity, confidence

    def _record(self, left: np.ndarray, right: np.ndarray) -> _Replay | None:
        try:
            replay = _Replay(self._half._forward, [left, right], self.device)
            mismatch = self._mismatch(replay, left.shape, right.shape)
        except RuntimeError as error:
            _log.warning('using plain fp32 torch, as the fast CUDA path failed: %s', error)
            return None
        if mismatch > _MAX_MISMATCH:
            _log.warning(
                'using plain fp32 torch, as the fast CUDA path differs at %.1f%% of pixels',
                100 * mismatch,
            )
            return None
        return replay

    def _mismatch(self, replay: _Replay, *shapes: tuple[int, ...]) -> float:
        """Compare both graphs with plain torch on a moving pattern.

        A camera's first frame would not do: it is often black, and then any answer is a tie.
        """
        plain = PlainRuntime(self._model, self.device, *self._options)
        height, width = shapes[0][:2]
        blocks = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
        pattern = blocks.repeat(3, 0).repeat(3, 1)
        worst = 0.0
        for frame in range(2):
            views = (np.roll(pattern, -2 * frame - d, 1)[:height, :width] for d in (0, 9))
            images = [
                np.dstack([view] * 3) if len(shape) == 3 else view
                for view, shape in zip(views, shapes, strict=True)
            ]
            error = np.abs(replay(images, replay.state if frame else None) - plain(*images))
            worst = max(worst, 1 - float(((error[0] <= 1) & (error[1] <= 0.1)).mean()))
        return worst
