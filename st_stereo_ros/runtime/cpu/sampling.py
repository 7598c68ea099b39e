"""Samples, means and enlargements of maps."""

import numpy as np

from st_stereo_ros.runtime.cpu.buffers import array
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    Vector,
    clamp,
    floor,
    full,
    gather,
    lanes,
    load,
    maximum,
    minimum,
    store,
)


@inline
def corners(maps: np.ndarray, column: Vector, row: Vector) -> tuple[Vector, tuple]:
    """Return where 2x2 cells of contiguous CxHxW maps begin, and their bilinear shares.

    Outside the maps, the shares fade to zero.
    """
    _, height, width = maps.shape
    x, y = floor(clamp(column, 0, width - 2)), floor(clamp(row, 0, height - 2))
    left, right = maximum(1 - abs(column - x), 0), maximum(1 - abs(column - x - 1), 0)
    top, bottom = maximum(1 - abs(row - y), 0), maximum(1 - abs(row - y - 1), 0)
    return y * width + x, (top * left, top * right, bottom * left, bottom * right)


@inline
def sample(maps: np.ndarray, channel: int, at: Vector, shares: tuple) -> Vector:
    """Interpolate a channel between `corners`."""
    value = full(0)
    for k in range(4):
        value += shares[k] * gather(maps, (channel, k >> 1, k & 1), at)
    return value


@inline
def local_mean(cells: np.ndarray, y: int, x: int) -> Vector:
    """Return a cell of `layers.local_mean`, for HxWx8."""
    sums, count = full(0), 0
    for row in range(max(y - 1, 0), min(y + 2, len(cells))):
        for column in range(max(x - 1, 0), min(x + 2, cells.shape[1])):
            sums, count = sums + load(cells, (row, column, 0)), count + 1
    return sums / count


def enlarge(maps: np.ndarray, factor: int, repeated: range = range(0)) -> np.ndarray:
    """Do what `layers.enlarge` does; the `repeated` channels are not smoothed."""
    count, height, width = maps.shape
    larger = array(count, factor * height, factor * width)
    _enlarge(factor * height, maps, repeated.start, repeated.stop, larger)
    return larger


@Kernel
def _enlarge(y: int, maps: np.ndarray, first: int, last: int, larger: np.ndarray) -> None:
    count, height, width = maps.shape
    scale = height / larger.shape[1]
    line, row = (
        np.empty(width + LANES, np.float32),
        min(max((y + 0.5) * scale - 0.5, 0), height - 1),
    )
    for c in range(count):
        smooth = not first <= c < last
        upper = int(row if smooth else y * scale)
        lower, share = min(upper + 1, height - 1), np.float32((row - upper) * smooth)
        for x in range(0, width + 1, LANES):
            columns = minimum(lanes() + x, width - 1) * (maps.strides[2] >> 2)
            top = gather(maps, (c, upper, 0), columns)
            store(line, x, top + share * (gather(maps, (c, lower, 0), columns) - top))
        for x in range(0, larger.shape[2], LANES):
            column = clamp((lanes() + x + 0.5) * scale - 0.5 * smooth, 0, width - 1)
            value = gather(line, 0, floor(column))
            if smooth:
                value += (column - floor(column)) * (gather(line, 1, floor(column)) - value)
            store(larger, (c, y, x), value)
