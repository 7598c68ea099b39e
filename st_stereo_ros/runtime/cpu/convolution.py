"""Convolutions on arrays, which are DxCxHxW. An image has a depth of one."""

import math
from typing import Any

import numpy as np

from st_stereo_ros.runtime.cpu.buffers import features
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.pointwise import RELU, SIGMOID, SQUASH, activated
from st_stereo_ros.runtime.cpu.products import multiply, pack
from st_stereo_ros.runtime.cpu.vectors import LANES, address, load, store

NOTHING = np.empty((0, 0, 0, 0), np.float32)


class Layer:
    """A convolution as torch describes it, in three dimensions.

    A source that is padded must come from `buffers.features`.
    """

    def __init__(self, layer: Any, then: int = RELU, **changes: Any) -> None:
        """`then` is the activation. `changes` stand in for attributes of the torch `layer`."""

        def read(name: str, missing: int = 1) -> Any:
            value = changes.get(name, getattr(layer, name))
            if name in ('weight', 'bias'):
                return value if value is None else value.detach().double().numpy()
            return (missing, *value)[-3:]

        weight, bias = read('weight'), read('bias')
        self.weight = weight if weight.ndim == 5 else weight[:, :, None]
        self.bias = np.zeros(len(weight)) if bias is None else bias
        self.stride, self.dilation = read('stride'), read('dilation')
        self.padding, self.then, self._deep = read('padding', 0), then, weight.ndim == 5

    def _new_target(self, source: np.ndarray, outputs: int) -> np.ndarray:
        sides, window = np.delete(source.shape, 1), np.array(self.weight.shape[2:])
        room = sides + 2 * np.array(self.padding) - self.dilation * (window - 1)
        depth, height, width = ((room - 1) // self.stride + 1).tolist()
        return features(depth, outputs, height, width, self._deep)


class Direct(Layer):
    """Sums each window as it stands. It takes any strides in memory, and pads by one at most."""

    def __init__(self, layer: Any, then: int = RELU, **changes: Any) -> None:
        super().__init__(layer, then, **changes)
        matrix = self.weight.transpose(2, 3, 4, 1, 0).reshape(-1, len(self.weight))
        self.blocks = pack(np.vstack([self.bias, matrix]))

    def __call__(
        self,
        source: np.ndarray,
        plus: np.ndarray = NOTHING,
        gate: np.ndarray = NOTHING,
        target: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return `then(layer(source) + plus) * gate`. A gate has a depth of one, and follows ReLU.

        A gate, `SQUASH` and `SIGMOID` need a target with contiguous rows.
        """
        if target is None:
            target = self._new_target(source, len(self.blocks) * self.blocks.shape[2])
        strides = np.array(source.strides)[[0, 2, 3]]
        window = np.indices(self.weight.shape[2:]).reshape(3, -1).T * self.dilation - self.padding
        channels = source.strides[1] * np.arange(self.weight.shape[1])
        steps, taps = strides * self.stride, np.add.outer(window @ strides, channels).ravel()
        lines = len(target) * target.shape[2]
        _slide(lines, source, steps, taps, self.blocks, plus, self.then, gate, target)
        return target


class Transposed:
    """A transposed 3D convolution whose windows do not overlap."""

    def __init__(self, layer: Any, then: int = RELU) -> None:
        self._stride, weight = layer.stride, layer.weight.transpose(0, 1)[..., None, None]
        self._phases = {
            (d, y, x): Direct(layer, then, weight=weight[:, :, d, y, x], stride=(1, 1))
            for d, y, x in np.ndindex(layer.stride)
        }

    def __call__(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Set features to `then(layer(source) + target)` as far as they reach, and return them."""
        for (d, y, x), phase in self._phases.items():
            cells = target[d :: self._stride[0], :, y :: self._stride[1], x :: self._stride[2]]
            phase(source, cells, target=cells)
        return target


@Kernel
def _slide(
    line: int,
    source: np.ndarray,
    steps: np.ndarray,
    taps: np.ndarray,
    blocks: np.ndarray,
    plus: np.ndarray,
    then: int,
    gate: np.ndarray,
    target: np.ndarray,
) -> None:
    _, channels, height, width = target.shape
    d, y = line // height, line % height
    multiply(
        width,
        (address(source, 0) + d * steps[0] + y * steps[1], steps[2]),
        taps,
        (address(blocks, 0), len(blocks), blocks.shape[2]),
        (address(plus, (d, 0, y, 0)) if len(plus) else 0, plus.strides[3], 4 * LANES),
        0 if then == RELU else -math.inf,
        (address(target, (d, 0, y, 0)), target.strides[3], 4 * LANES),
    )
    at = d * (target.strides[0] >> 2) + y * (target.strides[2] >> 2)
    if then in (SQUASH, SIGMOID):
        for c in range(at, at + channels * width, LANES):
            store(target, c, activated(then, load(target, c)))
    if len(gate):
        beside = y * (gate.strides[2] >> 2)
        for c in range(0, channels * width, LANES):
            store(target, at + c, load(target, at + c) * load(gate, beside + c))
