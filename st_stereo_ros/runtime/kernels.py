"""CPU kernels for the three operations that graph runtimes run slowly.

`CostVolume`, `LookUp` and `ConvexMix` in `models` define what they compute.
"""

import numba
import numpy as np

from st_stereo_ros import jit
from st_stereo_ros.models.layers import FAINT
from st_stereo_ros.models.matching import FIRST_DISPARITY, LEVEL_STEP, LEVELS_PER_BIN

_AHEAD = -FIRST_DISPARITY // LEVEL_STEP
_kernel = jit.kernel(parallel=True, fastmath=True, error_model='numpy')


@numba.njit(fastmath=True, error_model='numpy', inline='always')
def _inverse_length(vector: np.ndarray) -> np.float32:
    total = np.float32(FAINT)
    for c in range(len(vector)):
        total += vector[c] * vector[c]
    return np.float32(1) / np.sqrt(total)


@_kernel
def correlate(left: np.ndarray, right: np.ndarray, volume: np.ndarray, pooled: np.ndarray) -> None:
    """Fill HxWxL `volume` and 4x(L/4)x(H/2)x(W/2) `pooled` from HxWxC and Hx(2W-1)xC."""
    height, width, channels = left.shape
    levels = volume.shape[2]
    for pair in numba.prange(height // 2):
        # With the right row mirrored, a cell's levels are consecutive in memory.
        mirrored = np.zeros((channels, 2 * width + levels), np.float32)
        unit = np.empty(channels, np.float32)
        sums = np.zeros((width // 2, levels), np.float32)
        for y in range(2 * pair, 2 * pair + 2):
            for x in range(2 * width - 1):
                scale = _inverse_length(right[y, x])
                for c in range(channels):
                    mirrored[c, np.uint64(_AHEAD + 2 * width - 2 - x)] = right[y, x, c] * scale
            for x in range(width):
                start = np.uint64(2 * (width - 1 - x))
                scores = volume[y, x]
                scores[:] = 0
                scale = _inverse_length(left[y, x])
                for c in range(channels):
                    unit[c] = left[y, x, c] * scale
                for c in range(0, channels, 8):
                    for k in range(np.uint64(levels)):
                        total = scores[k]
                        for j in range(8):
                            total += unit[c + j] * mirrored[c + j, start + k]
                        scores[k] = total
                for k in range(levels):
                    sums[x // 2, k] += scores[k]
        for k in range(levels):
            row = pooled[k % LEVELS_PER_BIN, k // LEVELS_PER_BIN, pair]
            for x in range(width // 2):
                row[x] = np.float32(0.25) * sums[x, k]


@_kernel
def look_up(volume: np.ndarray, disparities: np.ndarray, scores: np.ndarray) -> None:
    """Fill KxTxHxW `scores` with T taps of HxWxL `volume` around KxHxW `disparities`."""
    count, taps, height, width = scores.shape
    levels = volume.shape[2]
    zero = np.float32(0)
    for y in numba.prange(height):
        for k in range(count):
            for x in range(width):
                level = (disparities[k, y, x] - FIRST_DISPARITY) / LEVEL_STEP
                below = np.floor(level)
                share = np.float32(level - below)
                index = int(below) - taps // 2
                lower = volume[y, x, index] if 0 <= index < levels else zero
                for tap in range(taps):
                    index += 1
                    upper = volume[y, x, index] if 0 <= index < levels else zero
                    scores[k, tap, y, x] = lower + share * (upper - lower)
                    lower = upper


@_kernel
def convex_mix(cells: np.ndarray, weights: np.ndarray, maps: np.ndarray) -> None:
    """Fill Cx(4H+4)x(4W+4) `maps` from CxHxW `cells` and (H+1)x(W+1)x4x16 `weights`."""
    count, height, width = cells.shape
    for y in numba.prange(height + 1):
        row = int(numba.int64(y))  # The loop's own index is unsigned.
        top, bottom = max(row - 1, 0), min(row, height - 1)
        for c in range(count):
            for x in range(width + 1):
                left, right = max(x - 1, 0), min(x, width - 1)
                top_left, top_right = cells[c, top, left], cells[c, top, right]
                bottom_left, bottom_right = cells[c, bottom, left], cells[c, bottom, right]
                for pixel in range(16):
                    maps[c, np.uint64(4 * row + pixel // 4), np.uint64(4 * x + pixel % 4)] = (
                        weights[y, x, 0, pixel] * top_left
                        + weights[y, x, 1, pixel] * top_right
                        + weights[y, x, 2, pixel] * bottom_left
                        + weights[y, x, 3, pixel] * bottom_right
                    ) / (
                        weights[y, x, 0, pixel]
                        + weights[y, x, 1, pixel]
                        + weights[y, x, 2, pixel]
                        + weights[y, x, 3, pixel]
                    )
