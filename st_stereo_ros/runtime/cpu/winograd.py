"""Convolutions by Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of 6x6 results takes 64 products for each pair of channels, where a 3x3 window takes 324.
The polynomials are evaluated at 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. Depth is summed directly.
"""

import math
from typing import Any

import numpy as np

from st_stereo_ros.beside import CORES
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.convolution import Layer
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.pointwise import RELU
from st_stereo_ros.runtime.cpu.products import CELLS, multiply, pack
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    Vector,
    address,
    full,
    load,
    maximum,
    prefetch,
    store,
)

_POINTS = 8
_FINITE = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2])
_GAINS = np.array([1, -9 / 2, -9 / 2, 360, 360, 45 / 32, 45 / 32])  # Of `_spread`, at those.
_TILES = 12  # In one task, whose work then stays in a core's own cache.
# A tile's points lie together, for each eight channels. A gap spreads tiles over the cache.
_ROW = _POINTS * LANES
_BLOCK = _POINTS * _ROW + 2 * LANES
_ACROSS = tuple(range(0, _ROW, LANES))


def _evaluation(window: int) -> np.ndarray:
    return np.vstack([np.vander(_FINITE, window, True) / _GAINS[:, None], np.eye(window)[-1]])


class Winograd(Layer):
    """Takes features through a window of two to four steps a side.

    At a stride of two, a step is a pair of cells.
    """

    def __init__(
        self, layer: Any, then: int = RELU, residual: bool = False, **changes: Any
    ) -> None:
        """With `residual`, the source is added before the activation."""
        super().__init__(layer, then, **changes)
        outputs, inputs, depth, height, width = self.weight.shape
        weight = np.pad(self.weight, [(0, 0), (0, -inputs % LANES), *[(0, 0)] * 3])
        if residual:
            weight[:, :, depth // 2, 1, 1] += np.eye(inputs)
        self._inputs, (_, down, across) = weight.shape[1], self.stride
        weight = weight.reshape(outputs, -1, depth, height // down, down, width // across, across)
        sides = map(_evaluation, weight.shape[3::2])
        matrices = np.einsum('iy,jx,ocdyaxb->ijdabco', *sides, weight, optimize=True)
        matrices = matrices.reshape(_POINTS, _POINTS, -1, outputs)
        matrices = np.pad(matrices, [(0, 0), (0, 0), (1, 0), (0, 0)])
        matrices[1, 1, 0] = self.bias  # This point counts once in every result.
        self._blocks = pack(matrices.reshape(_POINTS**2, -1, outputs))

    def __call__(self, source: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
        """Return `then(layer(source))`, for a linear activation or ReLU."""
        _, blocks, _, width = self._blocks.shape
        target = self._new_target(source, blocks * width) if target is None else target
        phases = np.indices(self.stride[1:]).reshape(2, -1).T @ source.strides[2:] // 4
        channels = np.add.outer(phases, np.arange(0, self._inputs, LANES)).ravel()
        rows, columns = (self._tiles(source, target, axis) for axis in (1, 2))
        count, inputs, depth = len(rows) * len(columns), LANES * len(channels), len(target)

        def cost(chunk: int) -> int:
            """Count the cells of the busiest thread, which are multiplied in groups."""
            groups = math.ceil(depth * chunk / CELLS[width])
            return math.ceil(count / chunk / CORES) * (CELLS[width] * groups + 1)

        chunk = min(range(1, max(_TILES // depth, 2) + 1), key=cost)
        d, c = np.indices((self.weight.shape[2], inputs)).reshape(2, -1)
        taps = 4 * ((d * chunk * inputs + c) // LANES * _BLOCK + c % LANES)
        tables = rows, columns, channels, chunk, taps
        _filter(math.ceil(count / chunk), source, *tables, self._blocks, self.then, target)
        return target

    def _tiles(self, source: np.ndarray, target: np.ndarray, axis: int) -> np.ndarray:
        """Return, for each tile along an axis, its offsets in the source and then in the target.

        A tile that overhangs repeats its last offset.
        """
        stride, apart, side = self.stride[axis], self.dilation[axis], target.shape[axis + 1]
        results = _POINTS + 1 - self.weight.shape[axis + 2] // stride
        first = np.arange(side)[np.arange(side) % (results * apart) < apart, None]
        reads = (first + apart * np.arange(_POINTS)) * stride - self.padding[axis]
        reads = reads.clip(-1, source.shape[axis + 1] + 1 - stride) * source.strides[axis + 1]
        writes = first + apart * np.minimum(np.arange(results), (side - 1 - first) // apart)
        return np.hstack([reads, writes * target.strides[axis + 1]]) // 4


@inline
def _spread(
    source: np.ndarray, at: int, eight: tuple, target: np.ndarray, to: int, step: int
) -> None:
    """Take eight samples to the eight points."""
    a, b = load(source, at + eight[0]), load(source, at + eight[1])
    c, d = load(source, at + eight[2]), load(source, at + eight[3])
    e, f = load(source, at + eight[4]), load(source, at + eight[5])
    g, h = load(source, at + eight[6]), load(source, at + eight[7])
    store(target, to, a - g + 5.25 * (e - c))
    store(target, to + 7 * step, h - b + 5.25 * (d - f))
    even, odd = c + g - 4.25 * e, b + f - 4.25 * d
    store(target, to + step, even + odd)
    store(target, to + 2 * step, even - odd)
    even, odd = c + 4 * g - 5 * e, b + 4 * f - 5 * d
    store(target, to + 3 * step, even + 2 * odd)
    store(target, to + 4 * step, even - 2 * odd)
    even, odd = g + 4 * c - 5 * e, f + 4 * b - 5 * d
    store(target, to + 5 * step, even + 0.5 * odd)
    store(target, to + 6 * step, even - 0.5 * odd)


@inline
def _collect(
    source: np.ndarray,
    at: int,
    step: int,
    floor: Vector,
    target: np.ndarray,
    to: int,
    places: tuple,
    results: int,
) -> None:
    """Take the eight points to five, six or seven results, the last first."""
    zero, infinite = load(source, at), load(source, at + 7 * step)
    b, c = load(source, at + step), load(source, at + 2 * step)
    d, e = load(source, at + 3 * step), load(source, at + 4 * step)
    f, g = load(source, at + 5 * step), load(source, at + 6 * step)
    b, c, d, e, f, g = b + c, b - c, d + e, d - e, f + g, f - g
    fifth, sixth = b + 16 * d + f / 16, c + 32 * e + g / 32
    if results == 7:
        store(target, to + places[6], maximum(floor, b + 64 * d + f / 64 + infinite))
        store(target, to + places[5], maximum(floor, sixth))
    elif results == 6:
        store(target, to + places[5], maximum(floor, sixth + infinite))
    else:
        fifth += infinite
    store(target, to + places[4], maximum(floor, fifth))
    store(target, to + places[3], maximum(floor, c + 8 * e + g / 8))
    store(target, to + places[2], maximum(floor, b + 4 * d + f / 4))
    store(target, to + places[1], maximum(floor, c + 2 * e + g / 2))
    store(target, to + places[0], maximum(floor, zero + b + (d + f)))


@inline
def _eight(table: np.ndarray, at: int) -> tuple:
    """Return a tile's offsets from `at` on. The last stands in for any that it lacks."""
    return _four(table, at) + _four(table, at + 4)


@inline
def _four(table: np.ndarray, at: int) -> tuple:
    last = len(table) - 1
    return table[at], table[min(at + 1, last)], table[min(at + 2, last)], table[min(at + 3, last)]


@Kernel
def _filter(
    task: int,
    source: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    channels: np.ndarray,
    chunk: int,
    taps: np.ndarray,
    blocks: np.ndarray,
    then: int,
    target: np.ndarray,
) -> None:
    depth, inputs, outputs = len(target), len(channels), target.shape[1] // LANES
    rim, floor = len(taps) // (2 * LANES * inputs), full(0 if then == RELU else -math.inf)
    spread = np.empty((depth + 2 * rim) * chunk * inputs * _BLOCK, np.float32)
    summed = np.empty(depth * chunk * outputs * _BLOCK, np.float32)
    last = len(rows) * len(columns) - 1
    for tile in range(chunk):
        y, x = divmod(min(task * chunk + tile, last), len(columns))
        down = _eight(rows[y], 0)
        later, beyond = divmod(min(task * chunk + tile + 1, last), len(columns))
        across = _eight(columns[beyond], 0)
        for d in range(depth + 2 * rim):
            for c in range(inputs):
                at = (d - rim) * (source.strides[0] >> 2) + channels[c]
                to = ((d * chunk + tile) * inputs + c) * _BLOCK
                for j in range(_POINTS):
                    _spread(source, at + columns[x, j], down, spread, to + j * LANES, _ROW)
                for i in range(_POINTS):
                    row, soon = to + i * _ROW, at + rows[later, i]
                    for j in range(2, _POINTS):
                        prefetch(source, soon + across[j])
                    _spread(spread, row, _ACROSS, spread, row, LANES)
    for point in range(_POINTS**2):
        multiply(
            depth * chunk,
            (address(spread, point * LANES), 4 * inputs * _BLOCK),
            taps,
            (address(blocks, (point, 0, 0, 0)), blocks.shape[1], blocks.shape[3]),
            (0, 0, 0),
            -math.inf,
            (address(summed, point * LANES), 4 * outputs * _BLOCK, 4 * _BLOCK),
        )
    tall, wide = rows.shape[1] - _POINTS, columns.shape[1] - _POINTS
    for tile in range(min(chunk, last + 1 - task * chunk)):
        y, x = divmod(task * chunk + tile, len(columns))
        down = _eight(rows[y], _POINTS)
        later, beyond = divmod(min(task * chunk + tile + 1, last), len(columns))
        across = _eight(columns[beyond], _POINTS)
        for d in range(depth):
            for c in range(outputs):
                at = ((d * chunk + tile) * outputs + c) * _BLOCK
                for i in range(_POINTS):
                    row = at + i * _ROW
                    soon = (
                        d * (target.strides[0] >> 2)
                        + c * LANES
                        + rows[later, _POINTS + min(i, tall - 1)]
                    )
                    for j in range(6):
                        prefetch(target, soon + across[j])
                    _collect(summed, row, LANES, full(-math.inf), summed, row, _ACROSS, wide)
                for j in range(
                    wide - 1, -1, -1
                ):  # Backwards, so that what overhangs is overwritten.
                    to = d * (target.strides[0] >> 2) + columns[x, _POINTS + j] + c * LANES
                    _collect(summed, at + j * LANES, _ROW, floor, target, to, down, tall)
