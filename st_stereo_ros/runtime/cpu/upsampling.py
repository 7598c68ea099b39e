"""Twins of `models.stereo.Upsampler` and `ConvexMix`, which run the network at edges alone."""

import math
from typing import Any

import numpy as np
from torch import nn

from st_stereo_ros.models.stereo import (
    HIDDEN,
    LOGITS,
    SMOOTH_CONFIDENCE,
    SMOOTH_SHARE,
    SMOOTH_STEP,
    SUREST,
)
from st_stereo_ros.runtime.cpu.buffers import array
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.convolution import Direct
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.products import multiplier
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    address,
    exp,
    full,
    gather,
    lanes,
    load,
    maximum,
    minimum,
    read,
    sigmoid,
    squash,
    store,
    store_halves,
    where,
)

# The floats of one block of 4x4 px at an edge: its inputs, and the outputs of the three layers.
_CELLS, _PIXELS, _FROM_CELLS, _FROM_PIXELS, _MASK, _BLOCK = np.cumsum(
    [0, 4 * HIDDEN, 64, HIDDEN, HIDDEN, 64]
).tolist()
_BATCH = 24  # Blocks.
_multiply = multiplier(24, 16)


class Upsampler(nn.Module):
    """See `models.stereo.Upsampler`. It leaves its layers to `ConvexMix`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        pixels = Direct(model.pixels, weight=model.pixels.filters())
        self._blocks = Direct(model.cells).blocks, pixels.blocks, Direct(model.mask).blocks

    def forward(
        self,
        disparity: np.ndarray,
        certainty: np.ndarray,
        hidden: np.ndarray,
        image: np.ndarray,
        own: np.ndarray,
    ) -> tuple:
        """Return the cells, and all that the mask is made from."""
        height, width = disparity.shape[2:]
        cells = array(3, height, width + 2 * LANES)[..., 1:]
        _activate_cells(height, disparity[0, 0], certainty[0, 0], own[0, 0], cells)
        cells = cells[..., :width]
        return cells[None, :2], (cells[2:], hidden[0], image[0, 0], *self._blocks)


@Kernel
def _activate_cells(
    y: int, disparity: np.ndarray, certainty: np.ndarray, own: np.ndarray, cells: np.ndarray
) -> None:
    """Repeat each row's first cell once before it, and its last for a vector after it."""
    width = disparity.shape[1]
    for x in range(0, width, LANES):
        store(cells, (0, y, x), maximum(load(disparity, (y, x)), 0))
        store(cells, (1, y, x), minimum(sigmoid(load(certainty, (y, x))), SUREST))
        store(cells, (2, y, x), sigmoid(load(own, (y, x))))
    for c in range(3):
        store(cells, (c, y, -1), gather(cells, (c, y, 0), maximum(lanes() - 1, 0)))
        store(cells, (c, y, width), read(cells, (c, y, width - 1)))


class ConvexMix(nn.Module):
    """See `models.stereo.ConvexMix`.

    Attributes:
        size: The height and width to which the result is cropped.
    """

    def __init__(self, _: nn.Module) -> None:
        super().__init__()
        self.size = 0, 0

    def forward(self, cells: np.ndarray, mask: tuple[np.ndarray, ...]) -> np.ndarray:
        """Return the maps."""
        maps, taps = array(1, 2, *self.size, kind='result'), 4 * np.arange(4 * HIDDEN)
        _enlarge(cells.shape[2] + 1, cells[0], *mask, taps, maps[0])
        return maps


@Kernel
def _enlarge(
    y: int,
    cells: np.ndarray,
    own: np.ndarray,
    hidden: np.ndarray,
    image: np.ndarray,
    of_cells: np.ndarray,
    of_pixels: np.ndarray,
    of_mask: np.ndarray,
    taps: np.ndarray,
    maps: np.ndarray,
) -> None:
    """Make a row of blocks. Block `x` lies between cells `x - 1` and `x`."""
    _, height, width = cells.shape
    rows, span = (max(y - 1, 0), min(y, height - 1)), 4 * width + LANES
    lines = np.empty(8 * span, np.float32)  # Four of disparity, then four of confidence.
    _interpolate(cells, rows, lines)
    smooth, edges, count = np.empty(width + LANES, np.float32), np.empty(width + 2, np.intp), 0
    for x in range(0, width + 1, LANES):
        low, high = _extremes(cells, rows, x)
        least, most = _extremes(own, rows, x)
        level = high - low < SMOOTH_STEP + SMOOTH_SHARE * low
        store(smooth, x, level * (most - least < SMOOTH_CONFIDENCE))
    for x in range(width + 1):
        edges[np.uint64(count)] = x
        count += smooth[np.uint64(x)] == 0
    blocks = np.empty(_BATCH * _BLOCK, np.float32)
    for first in range(0, count, _BATCH):
        batch = min(count - first, _BATCH)
        for n in range(batch):
            _gather_block(hidden, image, y, edges[first + n], blocks, n * _BLOCK)
        for layer in range(3):
            weights = (of_cells, of_pixels, of_mask)[layer]
            source, target = (
                (_CELLS, _FROM_CELLS),
                (_PIXELS, _FROM_PIXELS),
                (_FROM_CELLS, _MASK),
            )[layer]
            if layer == 2:
                _join(blocks, batch)
            _multiply(
                batch,
                (address(blocks, source), 4 * _BLOCK),
                taps[: weights.shape[1] - 1],
                (address(weights, 0), len(weights), weights.shape[2]),
                (0, 0, 0),
                -math.inf,
                (address(blocks, target), 4 * _BLOCK, 4 * LANES),
            )
        for n in range(batch):
            _mix(cells, rows, edges[first + n], blocks, n * _BLOCK + _MASK, lines)
    columns = maps.shape[2]
    for c in range(2):
        for row in range(max(4 * y - 2, 0), min(4 * y + 2, maps.shape[1])):
            at = (4 * c + row + 2 - 4 * y) * span + 2
            for x in range(0, columns - LANES + 1, LANES):
                store(maps, (c, row, x), load(lines, at + x))
            for x in range(columns & -LANES, columns):
                maps[c, row, x] = lines[at + x]


@inline
def _interpolate(cells: np.ndarray, rows: tuple, lines: np.ndarray) -> None:
    """Fill all blocks bilinearly, two at a time."""
    span, second = len(lines) // 8, lanes() >= 4
    share = (lanes() - 4 * second + 0.5) / 4
    for c in range(2):
        for x in range(0, cells.shape[2] + 1, 2):
            top = bottom = full(0)
            for row in rows:
                middle = read(cells, (c, row, x))
                before = where(second, middle, read(cells, (c, row, x - 1)))
                after = where(second, read(cells, (c, row, x + 1)), middle)
                top, bottom = bottom, before + share * (after - before)
            for line in range(4):
                store(
                    lines, (4 * c + line) * span + 4 * x, top + (line + 0.5) / 4 * (bottom - top)
                )


@inline
def _extremes(cells: np.ndarray, rows: tuple, x: int) -> tuple:
    """Return the least and the greatest of the four cells around each block, in the first map."""
    a, b = load(cells, (0, rows[0], x - 1)), load(cells, (0, rows[0], x))
    d, e = load(cells, (0, rows[1], x - 1)), load(cells, (0, rows[1], x))
    return minimum(minimum(a, b), minimum(d, e)), maximum(maximum(a, b), maximum(d, e))


@inline
def _gather_block(
    hidden: np.ndarray, image: np.ndarray, y: int, x: int, blocks: np.ndarray, at: int
) -> None:
    for row in range(2):
        for c in range(0, 2 * HIDDEN, LANES):
            store(blocks, at + 2 * HIDDEN * row + c, load(hidden, (c, y - 1 + row, x - 1)))
    for row in range(8):
        store(blocks, at + _PIXELS + 8 * row, load(image, (4 * y - 4 + row, 4 * x - 4)))


@inline
def _join(blocks: np.ndarray, batch: int) -> None:
    for at in range(0, batch * _BLOCK, _BLOCK):
        for c in range(at, at + HIDDEN, LANES):
            mixed = load(blocks, c + _FROM_CELLS) + squash(load(blocks, c + _FROM_PIXELS), 1.0)
            store(blocks, c + _FROM_CELLS, maximum(mixed, 0))


@inline
def _mix(
    cells: np.ndarray,
    rows: tuple,
    x: int,
    logits: np.ndarray,
    at: int,
    lines: np.ndarray,
) -> None:
    """Overwrite one block, two of its rows at a time."""
    span = len(lines) // 8
    for half in range(2):
        mass = disparity = confidence = full(0)
        for corner in range(4):
            row, column = rows[corner >> 1], x - 1 + (corner & 1)
            weight = exp(load(logits, at + 16 * corner + LANES * half), LOGITS[0], LOGITS[1])
            mass += weight
            disparity += weight * read(cells, (0, row, column))
            confidence += weight * read(cells, (1, row, column))
        store_halves(lines, 2 * half * span + 4 * x, span, disparity / mass)
        store_halves(lines, (4 + 2 * half) * span + 4 * x, span, confidence / mass)
