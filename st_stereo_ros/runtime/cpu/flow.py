"""Twins of `models.flow`. Between its convolutions, the tracker works on HxWxC arrays."""

from typing import Any

import cv2
import numpy as np
from torch import nn

from st_stereo_ros.models import flow as reference
from st_stereo_ros.models import layers
from st_stereo_ros.runtime.cpu.buffers import Buffer
from st_stereo_ros.runtime.cpu.convolution import LINEAR, RELU, Direct
from st_stereo_ros.runtime.cpu.kernels import kernel
from st_stereo_ros.runtime.cpu.matching import inverse_length
from st_stereo_ros.runtime.cpu.vectors import LANES, full, load, store, total
from st_stereo_ros.runtime.cpu.winograd import Winograd


def local_mean(maps: np.ndarray) -> np.ndarray:
    """Do what `layers.local_mean` does, for HxWxC."""
    sums, counts = (
        cv2.blur(each, (3, 3), borderType=cv2.BORDER_CONSTANT)
        for each in (maps, np.ones_like(maps))
    )
    return sums / counts


def _cells(features: np.ndarray) -> np.ndarray:
    return features.transpose(0, 2, 3, 1)


class FlowPyramid(nn.Module):
    """See `models.flow.FlowPyramid`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._shrink = [Direct(layer) for layer in model.shrink]
        self._describe = [Winograd(layer, LINEAR) for layer in model.describe]

    def forward(self, features: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return new arrays, with their channels last in memory."""
        levels = []
        for shrink, describe in zip(self._shrink, self._describe, strict=True):
            features = shrink(features)
            cells = _cells(describe(features))
            unit = np.empty(cells.shape, np.float32)
            _normalise(cells.shape[1], cells, unit)
            levels.append(unit.transpose(0, 3, 1, 2))
        return tuple(levels)


@kernel
def _normalise(y: int, cells: np.ndarray, unit: np.ndarray) -> None:
    for x in range(cells.shape[2]):
        scale = inverse_length(cells, 0, y, x)
        for c in range(0, cells.shape[3], LANES):
            store(unit, (0, y, x, c), scale * load(cells, (0, y, x, c)))


class _Block:
    """Correlates two frames' descriptors, and passes that and other cues through three layers."""

    def __init__(self, block: Any, radius: int) -> None:
        self._layers = [Winograd(block[i], RELU if i < 4 else LINEAR) for i in (0, 2, 4)]
        self._radius, self._inputs, self._outputs = radius, Buffer(), block[4].out_channels
        self._channels = block[0].in_channels + -block[0].in_channels % LANES

    def __call__(self, first: np.ndarray, second: np.ndarray, cues: np.ndarray) -> tuple:
        features = self._inputs(1, self._channels, *first.shape[:2])
        inputs, count = _cells(features)[0], (2 * self._radius + 1) ** 2
        _compare(len(first), first, second, self._radius, inputs)
        inputs[..., count : count + cues.shape[2]] = cues
        for layer in self._layers:
            features = layer(features)
        return inputs[..., :count], _cells(features)[0, ..., : self._outputs]


class FlowDecoder(nn.Module):
    """See `models.flow.FlowDecoder`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._search = _Block(model.search, reference.SEARCH_RADIUS)
        self._levels = [_Block(block, 1) for block in model.levels]
        self._offsets = reference.search_offsets(model.search[0].weight).flatten(1).numpy()

    def forward(self, *pyramids: np.ndarray) -> tuple[np.ndarray]:
        """Return the finest estimate alone."""
        cells = [_cells(level)[0] for level in pyramids]
        first, second, count = cells[:3], cells[3:], self._offsets.shape[1]
        scores, output = self._search(first[2], second[2], first[2][..., :0])
        logits, carried = 1.5 * (output[..., :count] + 2 * scores), output[..., count:]
        shares = np.exp(logits - logits.max(2, keepdims=True))
        flow = np.einsum('yxk,ck->yxc', shares, self._offsets) / shares.sum(2, keepdims=True)
        for level, block in zip((1, 0), self._levels, strict=True):
            cell, size = 8 << level, first[level].shape[1::-1]
            roughness = layers.squash(flow - local_mean(flow), cell / 4)
            cues = cv2.resize(np.concatenate([roughness, carried], 2), size)
            flow, warped = cv2.resize(flow, size), np.empty_like(second[level])
            _warp(len(flow), second[level], flow / cell, warped)
            output = block(first[level], warped, cues)[1]
            flow, carried = flow + output[..., :2].copy() * (cell / 2), output[..., 2:]
        return (np.stack([flow[..., 0], flow[..., 1], carried[..., 0]])[None],)


@kernel
def _warp(y: int, cells: np.ndarray, flow: np.ndarray, warped: np.ndarray) -> None:
    """Do what `layers.warp` does, for 16 channels."""
    height, width, _ = cells.shape
    for x in range(width):
        u, v = x + flow[y, x, 0], y + flow[y, x, 1]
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


@kernel
def _compare(
    y: int, first: np.ndarray, second: np.ndarray, radius: int, scores: np.ndarray
) -> None:
    """Fill in three times `local_correlation` of 16 channels. Scores past the edge stay zero."""
    height, width, _ = first.shape
    for x in range(width):
        low, high = 3 * load(first, (y, x, 0)), 3 * load(first, (y, x, LANES))
        for row in range(max(y - radius, 0), min(y + radius + 1, height)):
            for column in range(max(x - radius, 0), min(x + radius + 1, width)):
                k = (row - y + radius) * (2 * radius + 1) + column - x + radius
                scores[y, x, k] = total(
                    low * load(second, (row, column, 0))
                    + high * load(second, (row, column, LANES))
                )
