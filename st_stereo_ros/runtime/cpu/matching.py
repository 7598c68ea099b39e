"""Twins of `models.matching`."""

from typing import Any

import numpy as np
from torch import nn

from st_stereo_ros.models.layers import FAINT
from st_stereo_ros.models.matching import FIRST_DISPARITY, LEVEL_STEP, LEVELS_PER_BIN
from st_stereo_ros.runtime.cpu.buffers import array, features
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    clamp,
    floor,
    full,
    gather,
    lanes,
    load,
    prefetch,
    read,
    sqrt,
    store,
    store_halves,
    total,
    where,
)

_AHEAD = -FIRST_DISPARITY // LEVEL_STEP
_LEAD = 16  # The cells by which requests for memory run ahead.


class CostVolume(nn.Module):
    """See `models.matching.CostVolume`. The levels are a multiple of 16."""

    def __init__(self, _: nn.Module) -> None:
        super().__init__()

    def forward(self, left: Any, right: Any, levels: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the volume and its means."""
        groups, height, width = left.shape[:3]
        volume = array(groups, height, width, levels)
        pooled = features(
            groups * levels // LEVELS_PER_BIN, LEVELS_PER_BIN, height // 2, width // 2
        )
        left, right = np.asarray(left), np.asarray(right)
        assert left.strides[3] == left.itemsize, 'the channels must be last in memory'
        _correlate(groups * height // 2, left, right, volume, pooled)
        return volume, pooled.reshape(groups, -1, *pooled.shape[1:]).swapaxes(1, 2)


@inline
def inverse_length(cells: np.ndarray, index: int, y: int, x: int) -> float:
    """Return the factor by which `layers.unit_length` scales a cell of BxHxWxC."""
    squares = full(0)
    for c in range(0, cells.shape[3], LANES):
        part = load(cells, (index, y, x, c))
        squares += part * part
    return np.float32(1) / np.sqrt(total(squares) + np.float32(FAINT))


@Kernel
def _correlate(
    task: int, left: np.ndarray, right: np.ndarray, volume: np.ndarray, pooled: np.ndarray
) -> None:
    group, pair = task // pooled.shape[2], task % pooled.shape[2]
    _, _, width, channels = left.shape
    levels = volume.shape[3]
    # With the right row mirrored, a cell's levels are consecutive in memory. The rows of its
    # channels are an odd count of cache lines apart, so that they do not evict each other.
    span = (2 * width + levels + 32) | 16
    mirrored = np.empty(channels * span, np.float32)
    for at in range(0, len(mirrored), LANES):
        store(mirrored, at, full(0))
    for y in range(2 * pair, 2 * pair + 2):
        for start in range(0, 2 * width - 1, LANES):
            x = min(start, 2 * width - 1 - LANES)
            at, squares = _AHEAD + 2 * width - 1 - LANES - x, full(FAINT)
            backwards = (LANES - 1 - lanes()) * (right.strides[2] >> 2)
            for channel in range(channels):
                value = gather(right, (group, y, x, channel), backwards)
                squares += value * value
                store(mirrored, channel * span + at, value)
            scale = 1 / sqrt(squares)
            for channel in range(channels):
                store(mirrored, channel * span + at, scale * load(mirrored, channel * span + at))
        for index in range(width // 2):
            # Two cells that are four apart read the same vectors, one vector apart.
            x = index // 4 * 8 + index % 4
            scales = inverse_length(left, group, y, x), inverse_length(left, group, y, x + 4)
            for k in range(0, levels, 4 * LANES):
                for n in range(4):
                    prefetch(volume, (group, y, x + _LEAD + 4 * (n >> 1), k + 16 * (n & 1)))
                prefetch(right, (group, y + 1, 4 * index + min(k >> 4, 3), 0))
                prefetch(right, (group, y + 1, 4 * index + min(k >> 4, 2) + 1, 0))
                a = b = c = d = e = f = g = h = full(0)
                in_view = k <= 2 * (x + 4) + _AHEAD
                for channel in range(channels * in_view):
                    at = channel * span + 2 * (width - 1 - x) + k
                    one = read(left, (group, y, x, channel))
                    two = read(left, (group, y, x + 4, channel))
                    p, q, r = load(mirrored, at), load(mirrored, at + 8), load(mirrored, at + 16)
                    a, b, c = a + one * p, b + one * q, c + one * r
                    d, e = d + one * load(mirrored, at + 24), e + two * load(mirrored, at - 8)
                    f, g, h = f + two * p, g + two * q, h + two * r
                for n, both in enumerate(((a, e), (b, f), (c, g), (d, h))):
                    if k + n * LANES < levels:
                        store(volume, (group, y, x, k + n * LANES), both[0] * scales[0])
                        store(volume, (group, y, x + 4, k + n * LANES), both[1] * scales[1])
    below, plane = width * levels, pooled.strides[0] >> 2
    for k in range(0, levels, 2 * LANES):
        at = (group * volume.shape[1] + 2 * pair) * below + k
        to = (group * levels + k) // LEVELS_PER_BIN * plane + pair * (pooled.strides[2] >> 2)
        for _ in range(width // 2):
            for n in range(2):
                upper = load(volume, at + n * LANES) + load(volume, at + n * LANES + levels)
                lower = load(volume, at + n * LANES + below) + load(
                    volume, at + n * LANES + below + levels
                )
                store_halves(pooled, to + 2 * n * plane, plane, 0.25 * (upper + lower))
            at, to = at + 2 * levels, to + LEVELS_PER_BIN


class LookUp(nn.Module):
    """See `models.matching.LookUp`. The volume is `aligned`, and the radius at most three."""

    def __init__(self, _: nn.Module) -> None:
        super().__init__()

    def forward(self, volume: np.ndarray, disparities: Any, radius: int) -> np.ndarray:
        """Return the scores, with their channels last in memory."""
        (count, height, width), taps = disparities.shape[1:], 2 * radius + 1
        scores = array(1, height, width + 1, len(volume) * count * taps)[:, :, :-1]
        scores, disparities = scores.transpose(0, 3, 1, 2), np.asarray(disparities)
        assert disparities.strides[3] == disparities.itemsize, 'the channels must be apart'
        _look_up(height, volume, disparities, taps, scores)
        return scores


@Kernel
def _look_up(
    y: int, volume: np.ndarray, disparities: np.ndarray, taps: int, scores: np.ndarray
) -> None:
    """Store whole vectors, whose spare lanes the next ones overwrite."""
    groups, _, width, levels = volume.shape
    count, to = disparities.shape[1], y * (scores.strides[2] >> 2)
    # The volume is in no cache, so each row's places are known and asked for well ahead.
    span = width + _LEAD
    firsts, shares = np.empty(count * span, np.float32), np.empty(count * span, np.float32)
    for k in range(count):
        for x in range(0, span, LANES):
            level = load(disparities, (0, k, y, min(x, width - LANES))) - FIRST_DISPARITY
            level = clamp(level / LEVEL_STEP - taps // 2, -LANES, levels)
            store(firsts, k * span + x, floor(level))
            store(shares, k * span + x, level - floor(level))
    for x in range(width):
        for group in range(groups):
            cell = ((group * volume.shape[1] + y) * width + x) * levels
            for k in range(count):
                at = np.uint64(k * span + x)
                first, later = np.int32(firsts[at]), np.int32(firsts[at + np.uint64(_LEAD)])
                prefetch(volume, cell + _LEAD * levels + later)
                prefetch(volume, cell + _LEAD * levels + later + LANES)
                lower, upper = load(volume, cell + first), load(volume, cell + first + 1)
                if not 0 <= first < levels - taps:
                    level = lanes() + first
                    lower = where((level >= 0) * (level < levels), lower, 0)
                    upper = where((level >= -1) * (level < levels - 1), upper, 0)
                store(scores, to, lower + read(shares, at) * (upper - lower))
                to += taps
