"""The CUDA runtime of `sts-live`: from bytes to the valid mask without leaving the device."""

import functools
from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.runtime import mask, replay
from st_stereo_ros.runtime.cache import recall
from st_stereo_ros.runtime.plain import PlainRuntime, prepare_image
from st_stereo_ros.runtime.replay import Replay

_TOLERANCES = 1, 0.1  # Pixels of disparity, and confidence.


def _step(
    options: tuple[int, bool],
    threshold: float,
    model: nn.Module,
    left: Tensor,
    right: Tensor,
    *state: Tensor,
) -> tuple[Tensor, ...]:
    """Return disparity, confidence, the valid mask and the next state."""
    height, width = left.shape[:2]
    left, right = (prepare_image(image, model) for image in (left, right))
    maps, state = model(left, right, state or None, *options)
    disparity, confidence = maps[0, :, :height, :width]
    confidence = confidence * mask.measurable(left, right, disparity)
    valid = mask.valid_pixels(disparity, confidence, threshold, options[0])
    return disparity.contiguous(), confidence, valid, *state


class CudaRuntime(PlainRuntime):
    """Replays one graph for a stream's first pair and another for the later ones."""

    name = replay.RECORDED

    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        disparity_range: int,
        accurate: bool,
        compile_kernels: bool = False,
    ) -> None:
        super().__init__(model, device, disparity_range, accurate)
        self._models, self._compile = (model, replay.halved(model)), compile_kernels
        self._replays: OrderedDict[tuple, tuple[Replay, Replay]] = OrderedDict()

    def estimate(self, left: np.ndarray, right: np.ndarray, threshold: float) -> list[np.ndarray]:
        """See `PlainRuntime`."""
        with torch.cuda.device(self.device if self.device.type == 'cuda' else -1):
            key = left.shape[:2], threshold
            first, later = recall(self._replays, key, lambda: self._record(*key))
            self.name, chosen = later.name, later if self._state else first
            outputs = chosen(*map(to_grey, (left, right), chosen.arrays))
            self._state = tuple(outputs[3:])
            later.hold(*self._state)
            return chosen.fetch(*outputs[:3])

    def _record(self, size: tuple[int, ...], threshold: float) -> tuple[Replay, Replay]:
        work = functools.partial(_step, self._options, threshold)
        before, now = (
            (replay.moving_pattern(size, shift), replay.moving_pattern(size, shift + 9))
            for shift in (0, 2)
        )
        first = Replay(work, self._models, before, _TOLERANCES)
        outputs = first(*before)
        first.fetch(outputs[0])
        return first, Replay(work, self._models, (*now, *outputs[3:]), _TOLERANCES, self._compile)
