"""The CPU runtime. Each stage of `fast` has a twin here, which works on arrays.

A twin takes what its stage takes, and returns what inference needs of the result. It runs only
while a plan is recorded, so it must leave all arithmetic to kernels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.runtime.compiled import CompiledStage
from st_stereo_ros.runtime.cpu import appearance, flow, fusion, matching, stereo, upsampling
from st_stereo_ros.runtime.cpu.buffers import Pool, array
from st_stereo_ros.runtime.cpu.kernels import Kernel, Plan, each_time
from st_stereo_ros.runtime.cpu.pointwise import LINEAR, activate
from st_stereo_ros.runtime.cpu.vectors import LANES, load, store
from st_stereo_ros.runtime.plain import PlainRuntime, padded_size

_RIM = 4  # Pixels around an image that repeat its edge, for the first layers to read.
TWINS: dict[str, Any] = {
    'encoder': stereo.Encoder,
    'cost_volume': matching.CostVolume,
    'aggregator': stereo.Aggregator,
    'look_up': matching.LookUp,
    'refiner': stereo.Refiner,
    'pyramid': flow.FlowPyramid,
    'tracker': flow.FlowDecoder,
    'tone': appearance.Tone,
    'looks': appearance.Looks,
    'warper': fusion.Warper,
    'selector': fusion.Selector,
    'deep_selector': fusion.Selector,
    'upsampler': upsampling.Upsampler,
    'convex_mix': upsampling.ConvexMix,
}


class _PlannedStage(CompiledStage):
    def forward(self, *given: Any) -> Any:
        infer, places = super().forward, set()

        def run() -> Any:
            outputs = infer(*given)
            tensors = outputs if isinstance(outputs, tuple) else (outputs,)
            places.add(tuple(tensor.data_ptr() for tensor in tensors))
            assert len(places) == 1, 'OpenVINO has moved results that a plan reads'
            return outputs

        return each_time(run)


class CpuRuntime(PlainRuntime):
    """Takes over a model, and replaces each of its stages with a fast equivalent.

    It records one plan for a stream's first pair and another for the later ones. OpenVINO runs
    the deep stages. torch does no arithmetic per frame, as its threads would compete.
    """

    def __init__(
        self, model: nn.Module, device: torch.device, disparity_range: int, accurate: bool
    ) -> None:
        super().__init__(model, device, disparity_range, accurate)
        self.name = 'Numba and OpenVINO fp32' if accurate else 'Numba fp32'
        for name, stage in model.named_children():
            twin = None if accurate and name == 'convex_mix' else TWINS.get(name)
            if twin or accurate:  # `fast` has no use for OpenVINO.
                setattr(model, name, (twin or _PlannedStage)(stage))
        self._set_size((0, 0))

    def estimate(self, left: np.ndarray, right: np.ndarray, threshold: float) -> list[np.ndarray]:
        """See `PlainRuntime`."""
        return super().estimate(to_grey(left), to_grey(right), threshold)

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `PlainRuntime`."""
        if left.shape[:2] != self._size:
            self._set_size(left.shape[:2])
        images = [np.ascontiguousarray(to_grey(image)) for image in (left, right)]
        maps, later = self._results(1, 2, *self._size), self._state is not None
        if later not in self._plans:
            made = self._record(later, [image.copy() for image in images])  # The two may be one.
        else:
            plan, recorded, made = self._plans[later]
            swaps = list(zip(recorded, images, strict=True))
            if not isinstance(made, Tensor):  # A kernel can write the result in its place.
                swaps.append((made, maps))
                made = None
            plan(*swaps)
        if made is not None:
            maps[:] = np.asarray(made)[..., : self._size[0], : self._size[1]]
        self._state = self._kept
        return maps[0, 0], maps[0, 1]

    def capture(self, work: Callable[[], object]) -> Plan:
        """Run stages, and return a plan that repeats them."""
        plan = Plan()
        with plan.recording(), self._scratch.serving():
            work()
        return plan

    def _set_size(self, size: tuple[int, ...]) -> None:
        self._plans: dict[bool, tuple[Plan, list[np.ndarray], Any]] = {}
        self._scratch, self._results = Pool(), Pool(spares=2)
        self._kept: Any = None
        self.reset()
        self._model.convex_mix.size = self._size = size

    def _record(self, later: bool, images: list[np.ndarray]) -> Any:
        """Run a pair through the model, keep that as a plan, and return the maps."""
        plan = Plan()
        with plan.recording(), self._scratch.serving():
            maps, state = self._model(*map(_prepare, images), self._state, *self._options)
            state = [np.asarray(each) for each in state]
            self._kept = self._kept or tuple(map(np.empty_like, state))
            for new, kept in zip(state, self._kept, strict=True):
                activate(LINEAR, new, kept)
        self._plans[later] = plan, images, maps
        return maps


def _prepare(grey: np.ndarray) -> np.ndarray:
    whole = array(*(side + 2 * _RIM for side in padded_size(*grey.shape)))
    _pad(len(whole), grey, whole)
    return whole[None, None, _RIM:-_RIM, _RIM:-_RIM]


@Kernel
def _pad(y: int, grey: np.ndarray, whole: np.ndarray) -> None:
    height, width = grey.shape
    row = min(max(y - _RIM, 0), height - 1)
    for x in range(0, whole.shape[1], LANES):
        if _RIM <= x <= width + _RIM - LANES:
            store(whole, (y, x), load(grey, (row, x - _RIM)))
        else:
            for column in range(x, x + LANES):
                whole[y, column] = grey[row, min(max(column - _RIM, 0), width - 1)]
