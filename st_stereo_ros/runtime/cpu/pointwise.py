"""Activations, and copies."""

import numpy as np

from st_stereo_ros.runtime.cpu.buffers import array
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    Vector,
    gather,
    lanes,
    load,
    maximum,
    sigmoid,
    squash,
    store,
)

LINEAR, RELU, SQUASH, SIGMOID = range(4)


@inline
def activated(then: int, value: Vector) -> Vector:
    """Apply one of the activations."""
    if then == SQUASH:
        return squash(value, 1.0)
    if then == SIGMOID:
        return sigmoid(value)
    return maximum(value, 0) if then == RELU else value


def activate(then: int, source: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
    """Return the activation of 1xCxHxW maps.

    The target must have either its channels or its columns together in memory, in whole vectors.
    """
    target = array(*source.shape) if target is None else target
    order = (1, 0, 2) if target.strides[3] == target.itemsize else (1, 2, 0)
    _activate(source.shape[2], then, source[0].transpose(order), target[0].transpose(order))
    return target


@Kernel
def _activate(y: int, then: int, source: np.ndarray, target: np.ndarray) -> None:
    step = source.strides[2] >> 2
    for run in range(source.shape[1]):
        for x in range(0, source.shape[2], LANES):
            place = y, run, x
            value = load(source, place) if step == 1 else gather(source, place, step * lanes())
            store(target, place, activated(then, value))
