"""Twins of `models.stereo`. Constant factors of the features are folded into the weights."""

from typing import Any

import numpy as np
from torch import nn

from st_stereo_ros.models import stereo
from st_stereo_ros.runtime.cpu.buffers import array, features
from st_stereo_ros.runtime.cpu.convolution import Direct, Transposed
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.pointwise import LINEAR, RELU, SIGMOID, SQUASH, activate
from st_stereo_ros.runtime.cpu.readout import Choice, Peaks
from st_stereo_ros.runtime.cpu.sampling import enlarge
from st_stereo_ros.runtime.cpu.vectors import LANES, load, squash, store
from st_stereo_ros.runtime.cpu.winograd import Winograd


class Encoder(nn.Module):
    """See `models.stereo.Encoder`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        stem, tone, patch = model.stem, model.tone.weight, 2 * model.patch.weight
        self._stem = Direct(stem, SQUASH, weight=stem.filters(), padding=(stem.margin,) * 2)
        self._tone = Direct(model.tone, weight=tone / 128, bias=-tone.sum((1, 2, 3)))
        self._context = Direct(model.context, LINEAR)
        self._patches = [Winograd(model.patch, weight=patch, stride=(2, s)) for s in (2, 1)]
        self._describe = [
            Winograd(model.describe, LINEAR, padding=(1, d), dilation=(1, d)) for d in (1, 2)
        ]

    def forward(self, left: np.ndarray, right: np.ndarray | None = None) -> Any:
        """Return both views' descriptors and the context, or the context alone."""
        joined = features(1, stereo.FEATURES + 8, left.shape[2] // 4, left.shape[3] // 4)
        self._tone(left, target=joined[:, stereo.FEATURES :])
        patches = self._patches[0](self._stem(left), joined[:, : stereo.FEATURES])
        context = self._context(joined)
        if right is None:
            return context
        both = self._describe[0](patches), self._describe[1](self._patches[1](self._stem(right)))
        return *(each.transpose(0, 2, 3, 1) for each in both), context


class Aggregator(nn.Module):
    """See `models.stereo.Aggregator`."""

    def __init__(self, model: Any) -> None:
        super().__init__()

        def scaled(layer: Any, weight: int) -> Direct:
            """Take in the factor of two of the gate that follows, and any of the input."""
            return Direct(layer, weight=weight * layer.weight, bias=2 * layer.bias)

        self._context8, self._context16 = Direct(model.context8), Direct(model.context16)
        self._guide8, self._guide16 = Direct(model.guide8, SIGMOID), Direct(model.guide16, SIGMOID)
        self._enter, self._down16 = scaled(model.enter, 4), scaled(model.down16, 2)
        self._down32, self._down64 = Direct(model.down32), Direct(model.down64)
        self._mix16, self._mix64 = Winograd(model.mix16), Winograd(model.mix64)
        self._mix32 = [Winograd(mix, residual=True) for mix in model.mix32]
        self._up32, self._merge16 = Transposed(model.up32, LINEAR), Winograd(model.merge16)
        self._up16, self._peaks = Transposed(model.up16), Peaks(model.up8, model.score)

    def forward(self, pooled: np.ndarray, context: np.ndarray) -> tuple:
        """Return the hypotheses and the peaks' probabilities."""
        context8 = self._context8(activate(RELU, context, features(*context.shape)))
        gate8, gate16 = self._guide8(context8), self._guide16(self._context16(context8))
        at8 = self._enter(pooled[0].swapaxes(0, 1), gate=gate8)
        at16 = self._mix16(self._down16(at8, gate=gate16))
        at32 = self._mix32[0](self._down32(at16))
        at32 = self._mix32[1](self._up32(self._mix64(self._down64(at32)), at32))
        peaks = self._peaks(self._merge16(self._up16(at32, at16)), at8)
        maps = enlarge(peaks, 2, repeated=range(1, 4))
        return maps[None, :4], maps[None, 4:], None


class Refiner(nn.Module):
    """See `models.stereo.Refiner`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        scores, others = (2 * model.enter.weight).tensor_split([-stereo.HYPOTHESES - 1], 1)
        self._scores = Direct(model.enter, LINEAR, weight=scores)
        self._others = Direct(model.enter, weight=others, bias=None)
        self._mix = [Winograd(mix, residual=True) for mix in model.mix]
        self._choice = Choice(model.head, stereo.HYPOTHESES, reach=3)

    def forward(
        self, hypotheses: np.ndarray, scores: np.ndarray, shares: np.ndarray, context: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return disparity, its confidence logit, and hidden features."""
        others = array(1, stereo.HYPOTHESES + 1, *context.shape[2:])
        _other_cues(context.shape[2], hypotheses[0], shares[0], others[0])
        hidden = self._scores(scores, context)
        self._others(others, hidden, target=hidden)
        for mix in self._mix:
            hidden = mix(hidden)
        return *self._choice(hypotheses, hidden), hidden


@Kernel
def _other_cues(y: int, hypotheses: np.ndarray, shares: np.ndarray, cues: np.ndarray) -> None:
    gaps = len(hypotheses) - 1
    for x in range(0, cues.shape[2], LANES):
        for k in range(gaps):
            gap = load(hypotheses, (k + 1, y, x)) - load(hypotheses, (0, y, x))
            store(cues, (k, y, x), squash(gap, 5))
        for k in range(len(shares)):
            store(cues, (gaps + k, y, x), load(shares, (k, y, x)))
