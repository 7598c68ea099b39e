"""Convolutions by Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of 4x4 results takes 36 products for each pair of channels, where a 3x3 window takes 144.
The polynomials are evaluated at 0, 1, -1, 2, -2 and infinity. Depth is summed directly.
"""

import math
from typing import Any

import numba
import numpy as np

from st_stereo_ros.runtime.cpu.convolution import RELU, Layer
from st_stereo_ros.runtime.cpu.kernels import inline, kernel
from st_stereo_ros.runtime.cpu.products import CELLS, multiply, pack
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    address,
    load,
    maximum,
    store,
)

_EVALUATE = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_TILES = 24  # In one task, whose work then stays in a core's own cache.
_ROW, _BLOCK = 6 * LANES, 36 * LANES  # The points of a tile lie together, for each eight channels.
_ACROSS = tuple(range(0, _ROW, LANES))


class Winograd(Layer):
    """Takes features through a window of 2x2 or 3x3, or of 4x4 at a stride of two at most.

    The last is a 2x2 window over blocks of 2x2 cells.
    """

    def __init__(
        self, layer: Any, then: int = RELU, residual: bool = False, **changes: Any
    ) -> None:
        """With `residual`, the source is added before the activation."""
        super().__init__(layer, then, **changes)
        outputs, inputs, depth, size = self.weight.shape[:4]
        weight = np.pad(self.weight, [(0, 0), (0, -inputs % LANES), *[(0, 0)] * 3])
        if residual:
            weight[:, :, depth // 2, 1, 1] += np.eye(inputs)
        self._fold = fold = 2 if size == 4 else 1
        size, self._inputs = size // fold, weight.shape[1]
        weight = weight.reshape(outputs, -1, depth, size, fold, size, fold)
        evaluate = _EVALUATE[: size + 3, :size]  # A window of two is zero at infinity.
        matrices = np.einsum('iy,jx,ocdyaxb->ijdabco', evaluate, evaluate, weight, optimize=True)
        matrices = matrices.reshape(size + 3, size + 3, -1, outputs)
        matrices = np.pad(matrices, [(0, 0), (0, 0), (1, 0), (0, 0)])
        matrices[1, 1, 0] = self.bias  # This point counts once in every result.
        self._blocks, self._floor = pack(matrices), np.float32(0 if then == RELU else -math.inf)

    def __call__(self, source: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
        """Return `then(layer(source))`, for a linear activation or ReLU."""
        target = self._prepare(source, target, self._blocks.shape[2] * self._blocks.shape[4])
        _filter(self._tasks, source, *self._tables, self._blocks, self._floor, target)
        return target

    def _plan(self, source: np.ndarray, target: np.ndarray) -> None:
        row, column = (stride // 4 for stride in source.strides[2:])
        blocks = np.indices((self._fold, self._fold)).reshape(2, -1).T @ (row, column)
        channels = np.add.outer(blocks, np.arange(0, self._inputs, LANES)).ravel()
        rows, columns = (self._tiles(source, target, axis) for axis in (1, 2))
        count, inputs = len(rows) * len(columns), LANES * len(channels)
        depth, group, threads = (
            self.sides[0],
            CELLS[self._blocks.shape[4]],
            numba.get_num_threads(),
        )

        def cost(chunk: int) -> int:
            """Count the cells of the busiest thread, which are multiplied in groups."""
            return math.ceil(count / chunk / threads) * (
                group * math.ceil(depth * chunk / group) + 1
            )

        chunk = min(range(1, max(_TILES // depth, 2) + 1), key=cost)
        d, c = np.indices((self.weight.shape[2], inputs)).reshape(2, -1)
        taps = 4 * ((d * chunk * inputs + c) // LANES * _BLOCK + c % LANES)
        self._tasks, self._tables = -(-count // chunk), (rows, columns, channels, chunk, taps)

    def _tiles(self, source: np.ndarray, target: np.ndarray, axis: int) -> np.ndarray:
        """Return, for each tile along an axis, six offsets in the source and four in the target.

        A tile that overhangs repeats its last offset.
        """
        spacing = self.dilation[axis] * self._fold
        apart, side = spacing // self.stride[axis], self.sides[axis]
        first = np.arange(side)[np.arange(side) % (4 * apart) < apart, None]
        reads = first * self.stride[axis] - self.padding[axis] + spacing * np.arange(6)
        reads = reads.clip(-1, source.shape[axis + 1] + 1 - self._fold)
        writes = first + apart * np.minimum(np.arange(4), (side - 1 - first) // apart)
        return (
            np.hstack([reads * source.strides[axis + 1], writes * target.strides[axis + 1]]) // 4
        )


@inline
def _spread(
    source: np.ndarray, at: int, six: tuple, target: np.ndarray, to: int, step: int
) -> None:
    """Take six samples to the six points."""
    a, b, c = load(source, at + six[0]), load(source, at + six[1]), load(source, at + six[2])
    d, e, f = load(source, at + six[3]), load(source, at + six[4]), load(source, at + six[5])
    even, odd, low, high = e - 4 * c, d - 4 * b, d - b, e - c
    store(target, to, 4 * (a - c) + high)
    store(target, to + step, even + odd)
    store(target, to + 2 * step, even - odd)
    store(target, to + 3 * step, high + 2 * low)
    store(target, to + 4 * step, high - 2 * low)
    store(target, to + 5 * step, f - d - 4 * low)


@inline
def _collect(source: np.ndarray, at: int, step: int, points: int) -> tuple:
    """Take five or six points to four results."""
    b, c = load(source, at + step), load(source, at + 2 * step)
    d, e = load(source, at + 3 * step), load(source, at + 4 * step)
    last = b - c + 8 * (d - e)
    if points == 6:
        last += load(source, at + 5 * step)
    return load(source, at) + (b + c) + (d + e), b - c + 2 * (d - e), b + c + 4 * (d + e), last


@kernel
def _filter(
    task: int,
    source: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    channels: np.ndarray,
    chunk: int,
    taps: np.ndarray,
    blocks: np.ndarray,
    floor: float,
    target: np.ndarray,
) -> None:
    depth, points = len(target), len(blocks)
    inputs, outputs = len(channels), target.shape[1] // LANES
    rim = len(taps) // (2 * LANES * inputs)
    spread = np.empty((depth + 2 * rim) * chunk * inputs * _BLOCK, np.float32)
    summed = np.empty(depth * chunk * outputs * _BLOCK, np.float32)
    last = len(rows) * len(columns) - 1
    for tile in range(chunk):
        index = min(task * chunk + tile, last)
        y, x = index // len(columns), index % len(columns)
        down = rows[y, 0], rows[y, 1], rows[y, 2], rows[y, 3], rows[y, 4], rows[y, 5]
        for d in range(depth + 2 * rim):
            for c in range(inputs):
                at = (d - rim) * (source.strides[0] >> 2) + channels[c]
                to = ((d * chunk + tile) * inputs + c) * _BLOCK
                for j in range(points):
                    _spread(source, at + columns[x, j], down, spread, to + j * LANES, _ROW)
                for row in range(to, to + points * _ROW, _ROW):
                    _spread(spread, row, _ACROSS, spread, row, LANES)
    for i in range(points):
        for j in range(points):
            multiply(
                depth * chunk,
                (address(spread, i * _ROW + j * LANES), 4 * inputs * _BLOCK),
                taps,
                (address(blocks, (i, j, 0, 0, 0)), blocks.shape[2], blocks.shape[4]),
                (0, 0, 0),
                -math.inf,
                (address(summed, i * _ROW + j * LANES), 4 * outputs * _BLOCK, 4 * _BLOCK),
            )
    for tile in range(min(chunk, last + 1 - task * chunk)):
        index = task * chunk + tile
        y, x = index // len(columns), index % len(columns)
        down = rows[y, 6], rows[y, 7], rows[y, 8], rows[y, 9], 0, 0
        for d in range(depth):
            for c in range(outputs):
                at = ((d * chunk + tile) * outputs + c) * _BLOCK
                for row in range(at, at + points * _ROW, _ROW):
                    four = _collect(summed, row, LANES, points)
                    for j in range(4):
                        store(summed, row + j * LANES, four[j])
                for j in range(3, -1, -1):  # Backwards, so that what overhangs is overwritten.
                    four = _collect(summed, at + j * LANES, _ROW, points)
                    to = d * (target.strides[0] >> 2) + columns[x, 6 + j] + c * LANES
                    for i in range(3, -1, -1):
                        store(target, to + down[i], maximum(floor, four[i]))
