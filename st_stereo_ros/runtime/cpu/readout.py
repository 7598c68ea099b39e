"""Turns the networks' last features into disparity."""

import math
from typing import Any

import numpy as np
import torch

from st_stereo_ros.models.stereo import BIN_WIDTH, FIRST_BIN
from st_stereo_ros.runtime.cpu.buffers import array
from st_stereo_ros.runtime.cpu.convolution import NOTHING, Direct
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.pointwise import LINEAR
from st_stereo_ros.runtime.cpu.products import multiplier
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    address,
    clamp,
    exp,
    full,
    gather,
    lanes,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    totals,
    where,
)

_multiply = multiplier(16)


class Peaks:
    """Finishes the hourglass a row at a time, and finds `stereo.two_peaks` of it."""

    def __init__(self, up: Any, score: Any) -> None:
        """`up` doubles the coarse volume, and `score` makes the logits."""
        # Each two neighbours in a row are one cell with twice the channels.
        pairs = up.weight.permute(2, 3, 4, 1, 0).flatten(2, 3).flatten(0, 1)[..., None, None]
        self._up = np.stack([Direct(up, weight=p, bias=up.bias.repeat(2)).blocks for p in pairs])
        self._score = score.weight.detach().flatten().numpy()

    def __call__(self, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
        """Return 6xHxW: the four hypotheses, and the peaks' masses. `fine` is the skip."""
        peaks, taps = array(6, *fine.shape[2:]), 4 * np.arange(coarse.shape[1])
        _two_peaks(fine.shape[2], coarse, taps, self._up, fine, self._score, peaks)
        _local_extremes(fine.shape[2], peaks)
        return peaks


@Kernel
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
        _multiply(
            width // 2,
            (address(coarse, (d >> 1, 0, y >> 1, 0)), coarse.strides[3]),
            taps,
            (address(up, (2 * (d & 1) + (y & 1), 0, 0, 0)), 1, 2 * LANES),
            (address(fine, (d, 0, y, 0)), 8 * LANES, 4 * LANES),
            0,
            (address(line, 0), 8 * LANES, 4 * LANES),
        )
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            store(cells, d * width + x, totals(line, x * LANES, load(score, 0)))
            for cell in range(x, x + LANES, 2):
                prefetch(fine, (d + 1, 0, y, cell))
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
            top = centre = mass = moment = level = full(0)
            for d in range(bins):
                share = load(shares, d * LANES)
                centre, top, level = (
                    where(share >= top, level, centre),
                    maximum(share, top),
                    level + 1,
                )
            level = full(0)
            for d in range(bins):
                share = load(shares, d * LANES)
                near = where(abs(centre - level) < 1.5, share, 0)
                mass, moment, level = mass + near, moment + near * level, level + 1
                store(shares, d * LANES, share - near)
            mean = moment / (mass + 1e-12 * everything)
            store(peaks, (3 * peak, y, x), FIRST_BIN + BIN_WIDTH * mean)
            store(peaks, (4 + peak, y, x), mass / everything)


@Kernel
def _local_extremes(y: int, peaks: np.ndarray) -> None:
    _, height, width = peaks.shape
    for start in range(0, width, LANES):
        x, largest, smallest = min(start, width - LANES), full(-math.inf), full(math.inf)
        for row in range(max(y - 1, 0), min(y + 2, height)):
            for column in range(x - 1, x + 2):
                value = load(peaks, (0, row, column))
                inside = abs(clamp(lanes() + column, 0, width - 1) - lanes() - column) < 0.5
                largest = where(inside, maximum(value, largest), largest)
                smallest = where(inside, minimum(value, smallest), smallest)
        store(peaks, (1, y, x), largest)
        store(peaks, (2, y, x), smallest)


class Choice:
    """A head, and `layers.blend_nearest_mode` by its logits.

    The head gives offsets of the hypotheses or none, their logits, and a confidence logit.
    """

    def __init__(self, head: Any, count: int, reach: int) -> None:
        self._corrects, self._reach = head.out_channels > count + 1, reach
        first = count * self._corrects

        def relative(rows: torch.Tensor) -> torch.Tensor:
            """Take the first logit from the others, so that eight outputs are enough."""
            return torch.cat([rows[:first], rows[first + 1 : -1] - rows[first], rows[-1:]])

        self._head = Direct(head, LINEAR, weight=relative(head.weight), bias=relative(head.bias))

    def __call__(
        self, hypotheses: np.ndarray, features: np.ndarray, most: np.ndarray = NOTHING
    ) -> np.ndarray:
        """Return disparity and certainty as 2x1x1xHxW. Given the `most`, the head can lower it."""
        head, result = self._head(features), array(2, 1, 1, *features.shape[2:])
        _blend(head.shape[2], hypotheses, head, self._reach, self._corrects, most, result)
        return result


@Kernel
def _blend(
    y: int,
    hypotheses: np.ndarray,
    head: np.ndarray,
    reach: int,
    corrects: int,
    most: np.ndarray,
    result: np.ndarray,
) -> None:
    _, count, _, width = hypotheses.shape
    cells, first = lanes() * LANES, count * corrects - 1
    values, logits = np.empty(count * LANES, np.float32), np.empty(count * LANES, np.float32)
    for x in range(0, width, LANES):
        top = best = full(-math.inf)
        for k in range(count):
            value = load(hypotheses, (0, k, y, x))
            logit = gather(head, (0, first + k, y, x), cells) if k else full(0)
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
        certainty = gather(head, (0, first + count, y, x), cells)
        if len(most):
            certainty = load(most, (0, 0, y, x)) + minimum(0, certainty)
        store(result, (0, 0, 0, y, x), moment / mass)
        store(result, (1, 0, 0, y, x), certainty)
