"""Twins of `models.fusion`."""

from typing import Any

import cv2
import numpy as np
from torch import nn

from st_stereo_ros.models import fusion
from st_stereo_ros.models.fusion import CUES, LOOKS
from st_stereo_ros.models.rigid import UNIT
from st_stereo_ros.runtime.cpu import rigid
from st_stereo_ros.runtime.cpu.buffers import Buffer, aligned
from st_stereo_ros.runtime.cpu.convolution import LINEAR, SIGMOID, SQUASH, Direct, activate
from st_stereo_ros.runtime.cpu.flow import local_mean
from st_stereo_ros.runtime.cpu.kernels import inline, kernel
from st_stereo_ros.runtime.cpu.readout import blend
from st_stereo_ros.runtime.cpu.rigid import CONFIDENCE, DISPARITY, FIRST_LOOK, TONE
from st_stereo_ros.runtime.cpu.sampling import corners, enlarge, sample
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    Vector,
    clamp,
    full,
    gather,
    lanes,
    load,
    maximum,
    minimum,
    read,
    squash,
    store,
    where,
)
from st_stereo_ros.runtime.cpu.winograd import Winograd

_TAPS, _TONE_SCALE = np.array(fusion.Tone.TAPS, np.float32), fusion.Tone.SCALE
_VARIANCE = TONE  # What is recalled has the variance of disparity in the place of tone.


class Looks(nn.Module):
    """See `models.fusion.Looks`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._layer = Direct(model, LINEAR)

    def forward(self, context: np.ndarray, tone: np.ndarray) -> np.ndarray:
        """Return a new array."""
        looks = np.empty((1, LOOKS + 1, *tone.shape[2:]), np.float32)
        return np.concatenate([self._layer(context)[:, :LOOKS], tone], 1, out=looks)


class Tone(nn.Module):
    """See `models.fusion.Tone`."""

    def __init__(self, _: nn.Module) -> None:
        super().__init__()

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Return the local contrast."""
        grey = np.empty((image.shape[2] // 4, image.shape[3] // 4), np.float32)
        _shrink(len(grey), image, grey)
        grey -= cv2.blur(grey, (fusion.Tone.WINDOW,) * 2, borderType=cv2.BORDER_REPLICATE)
        return activate(SQUASH, grey, grey)[None, None]


@kernel
def _shrink(y: int, image: np.ndarray, grey: np.ndarray) -> None:
    line = np.empty(image.shape[3] + LANES, np.float32)
    for x in range(0, len(line), LANES):
        sums = full(0)
        for row in range(len(_TAPS)):
            sums += _TAPS[row] * load(image, (0, 0, 4 * y - 2 + row, x - 4))
        store(line, x, sums * (1 / _TONE_SCALE))
    for x in range(0, grey.shape[1], LANES):
        sums = full(0)
        for column in range(len(_TAPS)):
            sums += _TAPS[column] * gather(line, 4 * x + 2 + column, 4 * lanes())
        store(grey, (y, x), sums)


class Warper(nn.Module):
    """See `models.fusion.Warper`."""

    def __init__(self, _: nn.Module) -> None:
        super().__init__()
        self._memory, self._recalled, self._cues = (Buffer(aligned) for _ in range(3))

    def forward(self, *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the hypotheses and the cues."""
        flow, present, certainty, looks, *old = (np.asarray(each)[0] for each in inputs)
        _, height, width = present.shape
        memory = self._memory(TONE + 3, height, width)
        np.concatenate(old, out=memory[: TONE + 1])
        for slope, (x, y) in zip(memory[TONE + 1 :], ((1, 0), (0, 1)), strict=True):
            cv2.Sobel(memory[TONE], -1, x, y, slope, 1, borderType=cv2.BORDER_REPLICATE)
        flow, confidence = enlarge(flow, 2), activate(SIGMOID, certainty[0])
        for logits in flow[2], memory[CONFIDENCE]:
            activate(SIGMOID, logits, logits)
        by_motion, by_flow = recalled = self._recalled(2, _VARIANCE + 1, height, width)
        _recall(height, memory, flow, by_flow)
        trust = confidence * by_flow[CONFIDENCE] * flow[2] / (1 + by_flow[_VARIANCE])

        motion, alike = rigid.find_motion(
            memory, present[0], *flow[:2], by_flow[DISPARITY], trust, looks[LOOKS], confidence
        )
        rigid_flow, hypotheses = np.empty((2, 3, height, width), np.float32)
        _predict(height, motion, present, by_flow, rigid_flow, hypotheses)
        _recall(height, memory, rigid_flow, by_motion)
        hypotheses[2] += _shared_change(present[0] - hypotheses[2], trust)
        cues, follows = self._cues(CUES, height, width), bool(alike > fusion.SAME_SCENE)
        _describe(
            height, motion, follows, flow, rigid_flow, certainty, looks, recalled, hypotheses, cues
        )
        return hypotheses[None], cues[None]


def _shared_change(change: np.ndarray, trust: np.ndarray) -> np.ndarray:
    trust = trust / (1 + change * change / 9)
    size = change.shape[1] // 4, len(change) // 4
    means = [
        cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (change * trust, trust)
    ]
    sums = local_mean(cv2.merge(means))
    return cv2.resize(sums[..., 0] / (sums[..., 1] + 1e-3), change.shape[::-1])


@kernel
def _recall(y: int, memory: np.ndarray, flow: np.ndarray, recalled: np.ndarray) -> None:
    _, height, width = memory.shape
    for x in range(0, width, LANES):
        column, row = lanes() + x + load(flow, (0, y, x)) / 4, y + load(flow, (1, y, x)) / 4
        inside = (column > -1) * (column < width) * (row > -1) * (row < height)
        at, shares = corners(memory, clamp(column, 0, width - 1), clamp(row, 0, height - 1))
        value = square = nearest = most = full(0)
        for k in range(4):
            found, share = gather(memory, (DISPARITY, k >> 1, k & 1), at), shares[k]
            value, square = value + share * found, square + share * found * found
            nearest, most = where(share > most, found, nearest), maximum(share, most)
        store(recalled, (DISPARITY, y, x), where(abs(nearest - value) > 1.2, nearest, value))
        store(recalled, (_VARIANCE, y, x), maximum(square - value * value, 0))
        for c in range(CONFIDENCE, _VARIANCE):
            value = sample(memory, c, at, shares)
            store(recalled, (c, y, x), value * inside if c == CONFIDENCE else value)


@inline
def _place(maps: np.ndarray, y: int, x: int) -> tuple[Vector, Vector]:
    _, height, width = maps.shape
    return (lanes() + x - width / 2) * (4 / UNIT), full((y - height / 2) * 4 / UNIT)


@inline
def _undo_depth_change(motion: np.ndarray, u: Vector, v: Vector, before: Vector) -> Vector:
    turn = 1 + rigid.term(motion, 2, u, v, full(0))
    return before * turn / maximum(1 - read(motion, (2, 2)) * before / UNIT, 0.1)


@kernel
def _predict(
    y: int,
    motion: np.ndarray,
    present: np.ndarray,
    by_flow: np.ndarray,
    rigid_flow: np.ndarray,
    hypotheses: np.ndarray,
) -> None:
    """Fill in the flow that a motion causes, and the first and the last hypothesis."""
    for x in range(0, present.shape[2], LANES):
        (u, v), disparity = _place(present, y, x), load(present, (0, y, x))
        moved = rigid.move(motion, u, v, disparity / UNIT)
        store(rigid_flow, (0, y, x), (moved[0] - u) * UNIT)
        store(rigid_flow, (1, y, x), (moved[1] - v) * UNIT)
        store(hypotheses, (0, y, x), disparity)
        store(
            hypotheses,
            (2, y, x),
            _undo_depth_change(motion, u, v, load(by_flow, (DISPARITY, y, x))),
        )


@kernel
def _describe(
    y: int,
    motion: np.ndarray,
    follows: bool,
    flow: np.ndarray,
    rigid_flow: np.ndarray,
    certainty: np.ndarray,
    looks: np.ndarray,
    recalled: np.ndarray,
    hypotheses: np.ndarray,
    cues: np.ndarray,
) -> None:
    """Finish the hypotheses, and fill in the cues."""
    for x in range(0, flow.shape[2], LANES):
        (u, v), disparity = _place(flow, y, x), load(hypotheses, (0, y, x))
        before = load(recalled, (0, DISPARITY, y, x))
        store(hypotheses, (1, y, x), _undo_depth_change(motion, u, v, before))
        disagreement = abs(load(rigid_flow, (0, y, x)) - load(flow, (0, y, x)))
        disagreement += abs(load(rigid_flow, (1, y, x)) - load(flow, (1, y, x)))
        store(cues, (0, y, x), squash(disagreement, 4))
        store(cues, (1, y, x), load(flow, (2, y, x)))
        store(cues, (2, y, x), squash(load(certainty, (0, y, x)), 2))
        store(cues, (3, y, x), minimum(disparity / 64, 3.5))
        for k in range(2):
            first = 4 + k * (4 + LOOKS)
            guess = load(hypotheses, (1 + k, y, x)) if follows else disparity
            store(hypotheses, (1 + k, y, x), guess)
            store(cues, (first, y, x), squash(guess - disparity, 1))
            store(cues, (first + 1, y, x), squash(abs(guess - disparity), 6))
            store(cues, (first + 2, y, x), load(recalled, (k, CONFIDENCE, y, x)) * int(follows))
            store(cues, (first + 3, y, x), squash(load(recalled, (k, _VARIANCE, y, x)), 1))
            for c in range(LOOKS):
                unlike = abs(load(recalled, (k, FIRST_LOOK + c, y, x)) - load(looks, (c, y, x)))
                store(cues, (first + 4 + c, y, x), squash(unlike, 0.5))


class Selector(nn.Module):
    """See `models.fusion.Selector`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        cues, scores = model.enter.weight.tensor_split([CUES], 1)
        context = model.context
        self._context = Direct(context, LINEAR, weight=context.weight / 8, bias=context.bias / 8)
        self._cues = Direct(model.enter, LINEAR, weight=cues)
        self._scores = Direct(model.enter, weight=scores, bias=None)
        self._mix = [Winograd(mix, residual=True) for mix in (model.mix, *model.more)]
        self._head = Direct(model.head, LINEAR)

    def forward(
        self,
        hypotheses: np.ndarray,
        scores: np.ndarray,
        cues: np.ndarray,
        hidden: Any,
        certainty: Any,
    ) -> tuple:
        """Return fused disparity and its confidence logit."""
        mixed = self._context(np.asarray(hidden))
        self._scores(scores, self._cues(cues, mixed, target=mixed), target=mixed)
        for mix in self._mix:
            mixed = mix(mixed)
        disparity, change = blend(hypotheses, self._head(mixed), 4, corrects=False)
        return disparity, np.asarray(certainty) + np.minimum(change, 0), None
