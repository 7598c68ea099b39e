"""Convolutions on arrays, which are DxCxHxW. An image has a depth of one."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from st_stereo_ros.runtime.cpu.buffers import Buffer, features
from st_stereo_ros.runtime.cpu.kernels import inline, kernel
from st_stereo_ros.runtime.cpu.products import multiply, pack
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    Vector,
    address,
    load,
    maximum,
    sigmoid,
    squash,
    store,
)

LINEAR, RELU, SQUASH, SIGMOID = range(4)
_NONE = np.empty((0, 0, 0, 0), np.float32)


class Layer:
    """A convolution as torch describes it, in three dimensions, with a buffer for its result.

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
        self.padding, self.then = read('padding', 0), then
        self.target = Buffer(functools.partial(features, deep=weight.ndim == 5))
        self._planned: tuple = ()

    def _prepare(self, source: np.ndarray, target: np.ndarray | None, outputs: int) -> np.ndarray:
        """Plan for a source if it is of a new kind, and return where its result goes."""
        kind = source.shape, source.strides, None if target is None else target.strides
        if new := self._planned != kind:
            self._planned = ()  # Half a plan must never pass for the old one.
            sides, window = np.delete(source.shape, 1), np.array(self.weight.shape[2:])
            room = sides + 2 * np.array(self.padding) - self.dilation * (window - 1)
            self.sides = ((room - 1) // self.stride + 1).tolist()
        if target is None:
            target = self.target(self.sides[0], outputs, *self.sides[1:])
        if new:
            self._plan(source, target)
            self._planned = kind
        return target

    def _plan(self, source: np.ndarray, target: np.ndarray) -> None:
        raise NotImplementedError


class Direct(Layer):
    """Sums each window as it stands. It takes any strides in memory, and pads by one at most."""

    def __init__(self, layer: Any, then: int = RELU, **changes: Any) -> None:
        super().__init__(layer, then, **changes)
        matrix = self.weight.transpose(2, 3, 4, 1, 0).reshape(-1, len(self.weight))
        self.blocks = pack(np.vstack([self.bias, matrix]))

    def __call__(
        self,
        source: np.ndarray,
        plus: np.ndarray = _NONE,
        other: np.ndarray = _NONE,
        target: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return `then(layer(source) + plus)`.

        `other` has a depth of one. It is multiplied in after ReLU. After `SQUASH` it is added,
        and ReLU follows. Those, and `SIGMOID`, need a target with contiguous rows.
        """
        target = self._prepare(source, target, len(self.blocks) * self.blocks.shape[2])
        lines = len(target) * target.shape[2]
        _slide(lines, source, self._steps, self._taps, self.blocks, plus, self.then, other, target)
        return target

    def _plan(self, source: np.ndarray, target: np.ndarray) -> None:
        strides = np.array(source.strides)[[0, 2, 3]]
        window = np.indices(self.weight.shape[2:]).reshape(3, -1).T * self.dilation - self.padding
        channels = source.strides[1] * np.arange(self.weight.shape[1])
        self._taps = np.add.outer(window @ strides, channels).ravel()
        self._steps = strides * self.stride


class Transposed:
    """A transposed 3D convolution whose windows do not overlap, and double the width."""

    def __init__(self, layer: Any, then: int = RELU) -> None:
        self._stride = layer.stride
        self.phases = {
            (d, y): Direct(
                layer,
                then,
                weight=layer.weight[:, :, d, y].permute(2, 1, 0).flatten(0, 1)[..., None, None],
                bias=layer.bias.repeat(2),
                stride=(1, 1),
            )
            for d, y in itertools.product(*map(range, layer.stride[:2]))
        }

    def __call__(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Set features to `then(layer(source) + target)`, and return them."""
        for (d, y), phase in self.phases.items():
            # Each two neighbours in a row are one cell with twice the channels.
            pairs = target[d :: self._stride[0], :, y :: self._stride[1], ::2]
            phase(source, pairs, target=pairs)
        return target


def activate(then: int, source: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
    """Return the activation of HxN floats, whose rows are contiguous, whole vectors."""
    target = np.empty(source.shape, np.float32) if target is None else target
    _activate(len(source), then, source, target)
    return target


@kernel
def _activate(y: int, then: int, source: np.ndarray, target: np.ndarray) -> None:
    for x in range(0, source.shape[1], LANES):
        value = load(source, (y, x))
        store(target, (y, x), maximum(value, 0) if then == RELU else _saturate(then, value))


@inline
def _saturate(then: int, value: Vector) -> Vector:
    return sigmoid(value) if then == SIGMOID else squash(value, 1.0)


@kernel
def _slide(
    line: int,
    source: np.ndarray,
    steps: np.ndarray,
    taps: np.ndarray,
    blocks: np.ndarray,
    plus: np.ndarray,
    then: int,
    other: np.ndarray,
    target: np.ndarray,
) -> None:
    depth, channels, _, width = target.shape
    y, d = line // depth, line % depth
    multiply(
        width,
        (address(source, 0) + d * steps[0] + y * steps[1], steps[2]),
        taps,
        (address(blocks, 0), len(blocks), blocks.shape[2]),
        (address(plus, (d, 0, y, 0)) if len(plus) else 0, plus.strides[3], 4 * LANES),
        0 if then == RELU else -math.inf,
        (address(target, (d, 0, y, 0)), target.strides[3], 4 * LANES),
    )
    if len(other) or then in (SQUASH, SIGMOID):
        at = d * (target.strides[0] >> 2) + y * (target.strides[2] >> 2)
        beside = y * (other.strides[2] >> 2)
        for c in range(0, channels * width, LANES):
            value = load(target, at + c)
            if then == RELU:
                value *= load(other, beside + c)
            else:
                value = _saturate(then, value)
                if len(other):
                    value = maximum(value + load(other, beside + c), 0)
            store(target, at + c, value)
