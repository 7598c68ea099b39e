"""Twins of the stages of `models.fusion` by which a frame is recognised."""

from typing import Any

import numpy as np
from torch import nn

from st_stereo_ros.models import fusion
from st_stereo_ros.models.fusion import LOOKS
from st_stereo_ros.runtime.cpu.buffers import array
from st_stereo_ros.runtime.cpu.convolution import Direct
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.pointwise import LINEAR, activate
from st_stereo_ros.runtime.cpu.vectors import LANES, full, gather, lanes, load, read, squash, store

_TAPS = np.array(fusion.Tone.TAPS, np.float32)
_WINDOW, _SCALE = fusion.Tone.WINDOW, fusion.Tone.SCALE


class Looks(nn.Module):
    """See `models.fusion.Looks`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._layer = Direct(model, LINEAR)

    def forward(self, context: np.ndarray, tone: np.ndarray) -> np.ndarray:
        """Return the looks and the tone."""
        looks = array(1, LOOKS + 1, *tone.shape[2:])
        activate(LINEAR, self._layer(context)[:, :LOOKS], looks[:, :LOOKS])
        activate(LINEAR, tone, looks[:, LOOKS:])
        return looks


class Tone(nn.Module):
    """See `models.fusion.Tone`."""

    def __init__(self, _: nn.Module) -> None:
        super().__init__()

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Return the local contrast."""
        grey, tone = (array(image.shape[2] // 4, image.shape[3] // 4) for _ in range(2))
        _shrink(len(grey), image[0, 0], grey)
        _contrast(len(grey), grey, tone)
        return tone[None, None]


@Kernel
def _shrink(y: int, image: np.ndarray, grey: np.ndarray) -> None:
    line = np.empty(image.shape[1] + LANES, np.float32)
    for x in range(0, len(line), LANES):
        sums = full(0)
        for row in range(len(_TAPS)):
            sums += _TAPS[row] * load(image, (4 * y - 2 + row, x - 4))
        store(line, x, sums)
    for x in range(0, grey.shape[1], LANES):
        sums = full(0)
        for column in range(len(_TAPS)):
            sums += _TAPS[column] * gather(line, 4 * x + 2 + column, 4 * lanes())
        store(grey, (y, x), sums)


@Kernel
def _contrast(y: int, grey: np.ndarray, tone: np.ndarray) -> None:
    (height, width), reach = grey.shape, _WINDOW // 2
    line = np.empty(width + 2 * LANES, np.float32)
    for x in range(0, width, LANES):
        sums = full(0)
        for row in range(y - reach, y + reach + 1):
            sums += load(grey, (min(max(row, 0), height - 1), x))
        store(line, LANES + x, sums)
    store(line, 0, read(line, LANES))
    store(line, LANES + width, read(line, LANES + width - 1))
    for x in range(0, width, LANES):
        sums = full(0)
        for column in range(x - reach, x + reach + 1):
            sums += load(line, LANES + column)
        store(tone, (y, x), squash(load(grey, (y, x)) - sums / _WINDOW**2, _SCALE))
