"""Twins of `models.flow`.

The tracker works on HxWxC. An estimate has a vector for each cell: flow, and what is carried.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from st_stereo_ros.models.flow import SEARCH_RADIUS, search_offsets
from st_stereo_ros.runtime.cpu.buffers import aligned, array, features
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.convolution import Direct
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.matching import inverse_length
from st_stereo_ros.runtime.cpu.pointwise import LINEAR, RELU
from st_stereo_ros.runtime.cpu.sampling import local_mean
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    Vector,
    exp,
    full,
    lanes,
    load,
    maximum,
    read,
    squash,
    store,
    total,
    where,
)
from st_stereo_ros.runtime.cpu.winograd import Winograd

_SEARCHED = (2 * SEARCH_RADIUS + 1) ** 2
_PADDED = _SEARCHED + -_SEARCHED % LANES


def _cells(features: np.ndarray) -> np.ndarray:
    return features[0].transpose(1, 2, 0)


class FlowPyramid(nn.Module):
    """See `models.flow.FlowPyramid`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._shrink = [Direct(layer) for layer in model.shrink]
        self._describe = [Winograd(layer, LINEAR) for layer in model.describe]

    def forward(self, source: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the levels, with their channels last in memory."""
        levels = []
        for shrink, describe in zip(self._shrink, self._describe, strict=True):
            source = shrink(source)
            levels.append(describe(source))
            _normalise(source.shape[2], _cells(levels[-1])[None])
        return tuple(levels)


@Kernel
def _normalise(y: int, cells: np.ndarray) -> None:
    for x in range(cells.shape[2]):
        scale = inverse_length(cells, 0, y, x)
        for c in range(0, cells.shape[3], LANES):
            store(cells, (0, y, x, c), scale * load(cells, (0, y, x, c)))


class FlowDecoder(nn.Module):
    """See `models.flow.FlowDecoder`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._search, *self._levels = (
            [Winograd(block[i], RELU if i < 4 else LINEAR) for i in (0, 2, 4)]
            for block in (model.search, *model.levels)
        )
        self._offsets = aligned(2, _PADDED)
        self._offsets[:, :_SEARCHED] = search_offsets(torch.empty(0)).flatten(1)

    def forward(self, *pyramids: np.ndarray) -> tuple[np.ndarray]:
        """Return the finest estimate alone."""
        cells = [_cells(level) for level in pyramids]
        (height, width, _), first, second = cells[2].shape, cells[:3], cells[3:]
        inputs, estimate = features(1, _PADDED, height, width), array(height, width, LANES)
        _compare(height, first[2], second[2], SEARCH_RADIUS, _cells(inputs))
        _expect(height, _cells(inputs), _through(self._search, inputs), self._offsets, estimate)
        for level, block in zip((1, 0), self._levels, strict=True):
            (height, width, channels), cell = first[level].shape, 8 << level
            coarse, cues = estimate, array(*estimate.shape)
            _roughen(len(coarse), coarse, cell, cues)
            inputs, estimate = features(1, 2 * LANES, height, width), array(height, width, LANES)
            warped = array(height, width, channels)
            _descend(height, coarse, cues, second[level], cell, estimate, _cells(inputs), warped)
            _compare(height, first[level], warped, 1, _cells(inputs))
            _correct(height, _through(block, inputs), cell, estimate)
        return (estimate.transpose(2, 0, 1)[None, :3],)


def _through(layers: list[Winograd], source: np.ndarray) -> np.ndarray:
    for layer in layers:
        source = layer(source)
    return _cells(source)


@Kernel
def _compare(
    y: int, first: np.ndarray, second: np.ndarray, radius: int, scores: np.ndarray
) -> None:
    """Fill in three times `local_correlation` of 16 channels."""
    height, width, _ = first.shape
    for x in range(width):
        low, high, k = 3 * load(first, (y, x, 0)), 3 * load(first, (y, x, LANES)), np.uint64(0)
        for row in range(y - radius, y + radius + 1):
            for column in range(x - radius, x + radius + 1):
                products = full(0)
                if 0 <= row < height and 0 <= column < width:
                    products = low * load(second, (row, column, 0))
                    products += high * load(second, (row, column, LANES))
                scores[y, x, k] = total(products)
                k += np.uint64(1)


@Kernel
def _expect(
    y: int, scores: np.ndarray, output: np.ndarray, offsets: np.ndarray, estimate: np.ndarray
) -> None:
    """Make the first estimate from the search."""
    for x in range(scores.shape[1]):
        top, mass, across, down = full(-math.inf), full(0), full(0), full(0)
        for k in range(_SEARCHED):
            top = maximum(read(output, (y, x, k)) + 2 * read(scores, (y, x, k)), top)
        for k in range(0, _SEARCHED, LANES):
            logits = 1.5 * (load(output, (y, x, k)) + 2 * load(scores, (y, x, k)) - top)
            share = where(lanes() + k < _SEARCHED, exp(logits, -80, 0), 0)
            mass += share
            across, down = (
                across + share * load(offsets, (0, k)),
                down + share * load(offsets, (1, k)),
            )
        flow = where(lanes() < 1, total(across), total(down)) / total(mass)
        store(estimate, (y, x, 0), where(lanes() < 2, flow, load(output, (y, x, _SEARCHED - 2))))


@Kernel
def _roughen(y: int, estimate: np.ndarray, cell: int, cues: np.ndarray) -> None:
    """Copy an estimate, with roughness in the place of flow."""
    for x in range(estimate.shape[1]):
        own = load(estimate, (y, x, 0))
        roughness = squash(own - local_mean(estimate, y, x), cell / 4)
        store(cues, (y, x, 0), where(lanes() < 2, roughness, own))


@Kernel
def _descend(
    y: int,
    coarse: np.ndarray,
    cues: np.ndarray,
    cells: np.ndarray,
    cell: int,
    estimate: np.ndarray,
    inputs: np.ndarray,
    warped: np.ndarray,
) -> None:
    """Enlarge an estimate and its cues, and do what `layers.warp` does to 16 channels."""
    height, width, _ = cells.shape
    for x in range(width):
        store(estimate, (y, x, 0), _doubled(coarse, y, x, 0))
        store(inputs, (y, x, LANES), _doubled(cues, y, x, -1))  # After the ninth score.
        u, v = x + estimate[y, x, 0] / cell, y + estimate[y, x, 1] / cell
        low = high = full(0)
        if -1 < u < width and -1 < v < height:
            left, top = int(u + 1) - 1, int(v + 1) - 1
            for row in range(max(top, 0), min(top + 2, height)):
                for column in range(max(left, 0), min(left + 2, width)):
                    share = (1 - abs(u - column)) * (1 - abs(v - row))
                    low += share * load(cells, (row, column, 0))
                    high += share * load(cells, (row, column, LANES))
        store(warped, (y, x, 0), low)
        store(warped, (y, x, LANES), high)


@inline
def _doubled(cells: np.ndarray, y: int, x: int, channel: int) -> Vector:
    """Return a vector of `layers.enlarge`."""
    height, width, _ = cells.shape
    row = min(max((y >> 1) + 2 * (y & 1) - 1, 0), height - 1)
    column = min(max((x >> 1) + 2 * (x & 1) - 1, 0), width - 1)
    beside = load(cells, (row, x >> 1, channel)) + load(cells, (y >> 1, column, channel))
    own, far = load(cells, (y >> 1, x >> 1, channel)), load(cells, (row, column, channel))
    return (9 * own + 3 * beside + far) / 16


@Kernel
def _correct(y: int, output: np.ndarray, cell: int, estimate: np.ndarray) -> None:
    for x in range(estimate.shape[1]):
        found = load(output, (y, x, 0))
        flow = load(estimate, (y, x, 0)) + found * (cell / 2)
        store(estimate, (y, x, 0), where(lanes() < 2, flow, found))
