"""Turns the networks' last features into disparity."""

import math

import numpy as np

from st_stereo_ros.models.stereo import BIN_WIDTH, FIRST_BIN, LOGITS
from st_stereo_ros.runtime.cpu.kernels import kernel
from st_stereo_ros.runtime.cpu.products import multiply
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    address,
    exp,
    floor,
    full,
    gather,
    lanes,
    load,
    maximum,
    read,
    store,
    total,
    where,
)


def two_peaks(
    coarse: np.ndarray, up: np.ndarray, fine: np.ndarray, score: np.ndarray
) -> np.ndarray:
    """Finish the hourglass a row at a time, and return `stereo.two_peaks` of it as 6xHxW.

    `up` holds the packed phases of the layer that doubles `coarse`, to which the Dx8xHxW `fine`
    is added. Two channels after the first are left for the caller to fill.
    """
    peaks = np.empty((6, *fine.shape[2:]), np.float32)
    _two_peaks(fine.shape[2], coarse, 4 * np.arange(coarse.shape[1]), up, fine, score, peaks)
    return peaks


@kernel
def _two_peaks(
    y: int,
    coarse: np.ndarray,
    taps: np.ndarray,
    up: np.ndarray,
    fine: np.ndarray,
    score: np.ndarray,
    peaks: np.ndarray,
) -> None:
    bins, _, _, width = fine.shape
    cells, line = np.empty(bins * width, np.float32), np.empty(width * LANES, np.float32)
    for d in range(bins):
        multiply(
            width // 2,
            (address(coarse, (d >> 1, 0, y >> 1, 0)), coarse.strides[3]),
            taps,
            (address(up, (2 * (d & 1) + (y & 1), 0, 0, 0)), 1, 2 * LANES),
            (address(fine, (d, 0, y, 0)), 8 * LANES, 4 * LANES),
            0,
            (address(line, 0), 8 * LANES, 4 * LANES),
        )
        for x in range(width):
            cells[np.uint64(d * width + x)] = total(load(line, x * LANES) * load(score, 0))
    shares = np.empty(bins * LANES, np.float32)
    for start in range(0, width, LANES):
        x, top, everything = min(start, width - LANES), full(-math.inf), full(0)
        for d in range(bins):
            top = maximum(load(cells, d * width + x), top)
        for d in range(bins):
            share = exp(load(cells, d * width + x) - top, -80, 0)
            store(shares, d * LANES, share)
            everything += share
        for peak in range(2):
            top = centre = mass = moment = full(0)
            for d in range(bins):
                share = load(shares, d * LANES)
                centre, top = where(share >= top, d, centre), maximum(share, top)
            for d in range(bins):
                share = load(shares, d * LANES)
                near = where(abs(centre - d) < 1.5, share, 0)
                mass, moment = mass + near, moment + near * d
                store(shares, d * LANES, share - near)
            mean = moment / (mass + 1e-12 * everything)
            store(peaks, (3 * peak, y, x), FIRST_BIN + BIN_WIDTH * mean)
            store(peaks, (4 + peak, y, x), mass / everything)


def blend(hypotheses: np.ndarray, head: np.ndarray, reach: int, corrects: bool) -> np.ndarray:
    """Return 2x1x1xHxW: `layers.blend_nearest_mode`, and the channel after the head's logits.

    A head that `corrects` has an offset for each hypothesis before its logits.
    """
    result = np.empty((2, 1, 1, *head.shape[2:]), np.float32)
    _blend(head.shape[2], hypotheses, head, reach, corrects, result)
    return result


@kernel
def _blend(
    y: int,
    hypotheses: np.ndarray,
    head: np.ndarray,
    reach: int,
    corrects: bool,
    result: np.ndarray,
) -> None:
    _, count, _, width = hypotheses.shape
    cells, first = lanes() * head.shape[1], count * corrects
    values, logits = np.empty(count * LANES, np.float32), np.empty(count * LANES, np.float32)
    for x in range(0, width, LANES):
        top = best = full(-math.inf)
        for k in range(count):
            value = load(hypotheses, (0, k, y, x))
            logit = gather(head, (0, first + k, y, x), cells)
            if corrects:
                value += gather(head, (0, k, y, x), cells)
            best = where(logit > top, value, where(logit < top, best, maximum(value, best)))
            top = maximum(logit, top)
            store(values, k * LANES, value)
            store(logits, k * LANES, logit)
        mass = moment = full(0)
        for k in range(count):
            value = load(values, k * LANES)
            weight = exp(load(logits, k * LANES) - top, -80, 0) * (abs(value - best) < reach)
            mass, moment = mass + weight, moment + weight * value
        store(result, (0, 0, 0, y, x), moment / mass)
        store(result, (1, 0, 0, y, x), gather(head, (0, first + count, y, x), cells))


def convex_mix(
    cells: np.ndarray, features: np.ndarray, mask: np.ndarray, maps: np.ndarray
) -> None:
    """Enlarge 2xHxW cells into `maps`, by the logits that packed weights make of the features."""
    _convex_mix(features.shape[2], cells, features, 4 * np.arange(features.shape[1]), mask, maps)


@kernel
def _convex_mix(
    y: int,
    cells: np.ndarray,
    features: np.ndarray,
    taps: np.ndarray,
    mask: np.ndarray,
    maps: np.ndarray,
) -> None:
    _, height, width = cells.shape
    blocks = np.empty(64 * (width + 1), np.float32)
    multiply(
        width + 1,
        (address(features, (0, 0, y, 0)), features.strides[3]),
        taps,
        (address(mask, 0), len(mask), mask.shape[2]),
        (0, 0, 0),
        -math.inf,
        (address(blocks, 0), 4 * 64, 4 * LANES),
    )
    for x in range(width + 1):
        for at in range(64 * x, 64 * x + 16, LANES):
            mass = disparity = confidence = full(0)
            for corner in range(4):
                row = min(max(y - 1 + corner // 2, 0), height - 1)
                column = min(max(x - 1 + corner % 2, 0), width - 1)
                weight = exp(load(blocks, at + 16 * corner), LOGITS[0], LOGITS[1])
                mass += weight
                disparity += weight * read(cells, (0, row, column))
                confidence += weight * read(cells, (1, row, column))
            store(blocks, at, disparity / mass)
            store(blocks, at + 16, confidence / mass)
    columns = maps.shape[2]
    # Eight pixels of a row lie in three blocks.
    pixels = lanes() + 2
    pixels += 60 * floor(pixels / 4)
    for c in range(2):
        for row in range(max(4 * y - 2, 0), min(4 * y + 2, maps.shape[1])):
            at = 16 * c + 4 * (row + 2 - 4 * y)
            for x in range(0, columns - LANES + 1, LANES):
                store(maps, (c, row, x), gather(blocks, at + 16 * x, pixels))
            for x in range(columns & -LANES, columns):
                maps[c, row, x] = blocks[at + 64 * ((x + 2) >> 2) + ((x + 2) & 3)]
