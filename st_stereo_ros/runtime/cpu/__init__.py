"""The CPU runtime. Each stage of `fast` has a twin here, which works on arrays.

A twin takes what its stage takes, and returns what inference needs of the result. Most of that
lies in buffers which the next call overwrites. OpenVINO runs the deep stages.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from st_stereo_ros import models
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.runtime.compiled import CompiledStage
from st_stereo_ros.runtime.cpu import flow, fusion, matching, stereo
from st_stereo_ros.runtime.cpu.buffers import Buffer, aligned
from st_stereo_ros.runtime.cpu.kernels import kernel
from st_stereo_ros.runtime.cpu.vectors import LANES, load, store
from st_stereo_ros.runtime.plain import PlainRuntime, padded_size

_RIM = 4  # Pixels around an image that repeat its edge, for the first layers to read.
TWINS: dict[type, Any] = {
    models.stereo.Encoder: stereo.Encoder,
    models.matching.CostVolume: matching.CostVolume,
    models.stereo.Aggregator: stereo.Aggregator,
    models.matching.LookUp: matching.LookUp,
    models.stereo.Refiner: stereo.Refiner,
    models.flow.FlowPyramid: flow.FlowPyramid,
    models.flow.FlowDecoder: flow.FlowDecoder,
    models.fusion.Tone: fusion.Tone,
    models.fusion.Looks: fusion.Looks,
    models.fusion.Warper: fusion.Warper,
    models.fusion.Selector: fusion.Selector,
    models.stereo.Upsampler: stereo.Upsampler,
    models.stereo.ConvexMix: stereo.ConvexMix,
}


class CpuRuntime(PlainRuntime):
    """Takes over a model, and replaces each of its stages with a fast equivalent.

    torch does no arithmetic per frame, as its threads would compete with the kernels'.
    """

    def __init__(
        self, model: nn.Module, device: torch.device, disparity_range: int, accurate: bool
    ) -> None:
        super().__init__(model, device, disparity_range, accurate)
        self.name = 'Numba and OpenVINO fp32' if accurate else 'Numba fp32'
        for name, stage in model.named_children():
            setattr(model, name, TWINS.get(type(stage), CompiledStage)(stage))
        self._images = Buffer(aligned), Buffer(aligned)

    def estimate(self, left: np.ndarray, right: np.ndarray, threshold: float) -> list[np.ndarray]:
        """See `PlainRuntime`."""
        return super().estimate(to_grey(left), to_grey(right), threshold)

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `PlainRuntime`."""
        if self._model.convex_mix.size != left.shape[:2]:
            self.reset()
            self._model.convex_mix.size = left.shape[:2]
        images = map(_prepare, (left, right), self._images)
        maps, state = self._model(*images, self._state, *self._options)
        # The twins' part of the state is in new arrays already.
        self._state = tuple(
            torch.from_numpy(s.numpy().copy()) if isinstance(s, Tensor) else s for s in state
        )
        return maps[0, 0], maps[0, 1]


def _prepare(image: np.ndarray, buffer: Buffer) -> np.ndarray:
    grey = np.require(to_grey(image), requirements=('C', 'W'))
    whole = buffer(*(side + 2 * _RIM for side in padded_size(*grey.shape)))
    _pad(len(whole), grey, whole)
    return whole[None, None, _RIM:-_RIM, _RIM:-_RIM]


@kernel
def _pad(y: int, grey: np.ndarray, whole: np.ndarray) -> None:
    height, width = grey.shape
    row = min(max(y - _RIM, 0), height - 1)
    for x in range(0, whole.shape[1], LANES):
        if _RIM <= x <= width + _RIM - LANES:
            store(whole, (y, x), load(grey, (row, x - _RIM)))
        else:
            for column in range(x, x + LANES):
                whole[y, column] = grey[row, min(max(column - _RIM, 0), width - 1)]
