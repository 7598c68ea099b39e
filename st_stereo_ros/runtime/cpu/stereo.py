"""Twins of `models.stereo`. Constant factors of the features are folded into the weights."""

from typing import Any

import cv2
import numpy as np
from torch import nn

from st_stereo_ros.models import stereo
from st_stereo_ros.runtime.cpu.buffers import Buffer, Recycler, aligned
from st_stereo_ros.runtime.cpu.convolution import (
    LINEAR,
    RELU,
    SIGMOID,
    SQUASH,
    Direct,
    Transposed,
    activate,
)
from st_stereo_ros.runtime.cpu.readout import blend, convex_mix, two_peaks
from st_stereo_ros.runtime.cpu.sampling import enlarge
from st_stereo_ros.runtime.cpu.winograd import Winograd

_WINDOW = np.ones((3, 3), np.uint8)


def _detail(layer: Any) -> Direct:
    return Direct(layer, SQUASH, weight=layer.filters(), padding=(layer.margin,) * 2)


class Encoder(nn.Module):
    """See `models.stereo.Encoder`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        tone, patch = model.tone.weight, 2 * model.patch.weight
        self._stem, self._context = _detail(model.stem), Direct(model.context, LINEAR)
        self._tone = Direct(model.tone, weight=tone / 128, bias=-tone.sum((1, 2, 3)))
        self._patches = [Winograd(model.patch, weight=patch, stride=(2, s)) for s in (2, 1)]
        self._describe = [
            Winograd(model.describe, LINEAR, padding=(1, d), dilation=(1, d)) for d in (1, 2)
        ]
        self._joined = Buffer()

    def forward(self, left: np.ndarray, right: np.ndarray | None = None) -> Any:
        """Return both views' descriptors and the context, or the context alone."""
        joined = self._joined(1, stereo.FEATURES + 8, left.shape[2] // 4, left.shape[3] // 4)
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
        self._up16 = Transposed(model.up16)
        self._up8 = np.stack([phase.blocks for phase in Transposed(model.up8).phases.values()])
        self._score = model.score.weight.detach().flatten().numpy()
        self._positive, self._wide = Buffer(), Buffer()

    def forward(self, pooled: np.ndarray, context: np.ndarray) -> tuple:
        """Return the hypotheses and the peaks' probabilities."""
        positive = self._positive(*context.shape)
        activate(
            RELU, *(x[0].transpose(1, 2, 0).reshape(x.shape[2], -1) for x in (context, positive))
        )
        context8 = self._context8(positive)
        gate8, gate16 = self._guide8(context8), self._guide16(self._context16(context8))
        at8 = self._enter(pooled[0].swapaxes(0, 1), other=gate8)
        inner = self._down16(at8, other=gate16)
        at16 = self._mix16(inner)
        at32 = self._mix32[0](self._down32(at16))
        at64 = self._mix64(self._down64(at32))
        wide = self._wide(*at64.shape[:2], *(2 * side for side in at64.shape[2:]))
        wide[:] = 0
        at32 += self._up32(at64, wide)[..., : at32.shape[2], : at32.shape[3]]
        at16 = self._merge16(self._up16(self._mix32[1](at32), at16), inner)
        peaks = two_peaks(at16, self._up8, at8, self._score)
        cv2.dilate(peaks[0], _WINDOW, peaks[1])
        cv2.erode(peaks[0], _WINDOW, peaks[2])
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
        self._head = Direct(model.head, LINEAR)
        self._cues, self._spare = Buffer(aligned), Buffer()

    def forward(
        self, hypotheses: np.ndarray, scores: np.ndarray, shares: np.ndarray, context: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return disparity, its confidence logit, and hidden features."""
        others = self._cues(1, stereo.HYPOTHESES + 1, *context.shape[2:])
        gaps = np.subtract(hypotheses[0, 1:], hypotheses[0, 0], out=others[0, :-2])
        others[:, -2:] = shares
        gaps = gaps.reshape(-1, gaps.shape[2])
        activate(SQUASH, np.multiply(gaps, 1 / 5, out=gaps), gaps)
        hidden, spare = self._scores(scores, context), self._spare(*context.shape)
        self._others(others, hidden, target=hidden)
        for mix in self._mix:
            hidden, spare = mix(hidden, spare), hidden
        return *blend(hypotheses, self._head(hidden), 3, corrects=True), hidden


class Upsampler(nn.Module):
    """See `models.stereo.Upsampler`. It leaves its last layer to `ConvexMix`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._cells, self._pixels = Winograd(model.cells, LINEAR), _detail(model.pixels)
        self._mix = [Winograd(mix, residual=True) for mix in model.mix]
        self._mask, self._hidden = Direct(model.mask).blocks, Buffer()

    def forward(self, disparity: Any, certainty: Any, hidden: Any, image: np.ndarray) -> tuple:
        """Return the cells, and the features and weights that make the mask."""
        mixed = self._pixels(image, other=self._cells(self._hidden.adopt(hidden)))
        for mix in self._mix:
            mixed = mix(mixed)
        cells = np.empty((1, 2, *disparity.shape[2:]), np.float32)
        activate(RELU, np.asarray(disparity)[0, 0], cells[0, 0])
        activate(SIGMOID, np.asarray(certainty)[0, 0], cells[0, 1])
        cells[0, 1][cells[0, 1] > stereo.SUREST] = stereo.SUREST
        return cells, (mixed, self._mask)


class ConvexMix(nn.Module):
    """See `models.stereo.ConvexMix`.

    Attributes:
        size: The height and width to which the result is cropped.
    """

    def __init__(self, _: nn.Module) -> None:
        super().__init__()
        self.size, self._maps = (0, 0), Recycler()

    def forward(self, cells: np.ndarray, mask: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return new maps."""
        maps = self._maps(1, 2, *self.size)
        convex_mix(cells[0], *mask, maps[0])
        return maps
