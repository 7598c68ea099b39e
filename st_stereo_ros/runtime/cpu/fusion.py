"""Twins of `models.fusion`."""

from typing import Any

import numpy as np
from torch import nn

from st_stereo_ros.models.fusion import CUES, LOOKS, SAME_SCENE
from st_stereo_ros.models.rigid import UNIT
from st_stereo_ros.runtime.cpu import rigid
from st_stereo_ros.runtime.cpu.buffers import array
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.convolution import Direct
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.pointwise import LINEAR
from st_stereo_ros.runtime.cpu.readout import Choice
from st_stereo_ros.runtime.cpu.rigid import CONFIDENCE, DISPARITY, FIRST_LOOK, TONE
from st_stereo_ros.runtime.cpu.sampling import corners, enlarge, local_mean, sample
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
    sigmoid,
    squash,
    store,
    total,
    where,
)
from st_stereo_ros.runtime.cpu.winograd import Winograd

_VARIANCE = TONE  # What is recalled has the variance of disparity in the place of tone.


class Warper(nn.Module):
    """See `models.fusion.Warper`."""

    def __init__(self, _: nn.Module) -> None:
        super().__init__()

    def forward(self, *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the hypotheses and the cues."""
        flow, present, certainty, looks, *old = (np.asarray(each)[0] for each in inputs)
        _, height, width = present.shape
        memory, flow = array(TONE + 3, height, width), enlarge(flow, 2)
        _remember(height, *old, memory)
        by_motion, by_flow = recalled = array(2, _VARIANCE + 1, height, width)
        _recall(height, memory, flow, by_flow)
        trust, confidence = weights = array(2, height, width)
        _weigh(height, certainty, by_flow, flow, weights)

        motion = rigid.find_motion(
            memory, present[0], *flow[:2], by_flow[DISPARITY], trust, looks[LOOKS], confidence
        )
        rigid_flow, hypotheses = array(2, 3, height, width)
        _predict(height, motion, present, by_flow, rigid_flow, hypotheses)
        _recall(height, memory, rigid_flow, by_motion)
        sums, change = array(height // 4, width // 4, LANES), array(1, height // 4, width // 4)
        _sum_changes(len(sums), hypotheses, trust, sums)
        _share_change(len(sums), sums, change)
        change, cues = enlarge(change, 4)[0], array(CUES, height, width)
        _describe(
            height, motion, change, flow, rigid_flow, certainty, looks, recalled, hypotheses, cues
        )
        return hypotheses[None], cues[None]


@Kernel
def _remember(
    y: int, disparity: np.ndarray, certainty: np.ndarray, looks: np.ndarray, memory: np.ndarray
) -> None:
    _, height, width = memory.shape
    above, below = max(y - 1, 0), min(y + 1, height - 1)
    for x in range(0, width, LANES):
        store(memory, (DISPARITY, y, x), load(disparity, (0, y, x)))
        store(memory, (CONFIDENCE, y, x), sigmoid(load(certainty, (0, y, x))))
        for c in range(LOOKS + 1):
            store(memory, (FIRST_LOOK + c, y, x), load(looks, (c, y, x)))
        before = gather(looks, (LOOKS, y, 0), maximum(lanes() + x - 1, 0))
        after = gather(looks, (LOOKS, y, 0), minimum(lanes() + x + 1, width - 1))
        store(memory, (TONE + 1, y, x), after - before)
        down = load(looks, (LOOKS, below, x)) - load(looks, (LOOKS, above, x))
        store(memory, (TONE + 2, y, x), down)


@Kernel
def _weigh(
    y: int, certainty: np.ndarray, by_flow: np.ndarray, flow: np.ndarray, weights: np.ndarray
) -> None:
    """Turn the flow's logit into a probability, and fill in trust and confidence."""
    for x in range(0, flow.shape[2], LANES):
        confidence = sigmoid(load(certainty, (0, y, x)))
        reliability = sigmoid(load(flow, (2, y, x)))
        trust = confidence * load(by_flow, (CONFIDENCE, y, x)) * reliability
        store(flow, (2, y, x), reliability)
        store(weights, (0, y, x), trust / (1 + load(by_flow, (_VARIANCE, y, x))))
        store(weights, (1, y, x), confidence)


@Kernel
def _sum_changes(y: int, hypotheses: np.ndarray, trust: np.ndarray, sums: np.ndarray) -> None:
    """Give each 4x4 cells a vector: their mean weighted change, then their mean weight."""
    for x in range(0, trust.shape[1], LANES):
        moment = mass = full(0)
        for row in range(4 * y, 4 * y + 4):
            change = load(hypotheses, (0, row, x)) - load(hypotheses, (2, row, x))
            weight = load(trust, (row, x)) / (16 + change * change * (16 / 9))
            moment, mass = moment + weight * change, mass + weight
        for half in range(2):
            own = abs(lanes() - 4 * half - 1.5) < 2
            both = where(lanes() < 1, total(own * moment), total(own * mass))
            store(sums, (y, x // 4 + half, 0), both)


@Kernel
def _share_change(y: int, sums: np.ndarray, change: np.ndarray) -> None:
    for x in range(sums.shape[1]):
        mean = local_mean(sums, y, x)
        change[0, y, x] = total(mean * (lanes() < 1)) / (total(mean * (lanes() > 6)) + 1e-3)


@Kernel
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


@Kernel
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


@Kernel
def _describe(
    y: int,
    motion: np.ndarray,
    change: np.ndarray,
    flow: np.ndarray,
    rigid_flow: np.ndarray,
    certainty: np.ndarray,
    looks: np.ndarray,
    recalled: np.ndarray,
    hypotheses: np.ndarray,
    cues: np.ndarray,
) -> None:
    """Finish the hypotheses, and fill in the cues."""
    follows = motion[3, 0] > SAME_SCENE
    for x in range(0, flow.shape[2], LANES):
        (u, v), disparity = _place(flow, y, x), load(hypotheses, (0, y, x))
        before = load(recalled, (0, DISPARITY, y, x))
        store(hypotheses, (1, y, x), _undo_depth_change(motion, u, v, before))
        store(hypotheses, (2, y, x), load(hypotheses, (2, y, x)) + load(change, (y, x)))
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
        self._choice = Choice(model.head, 3, reach=4)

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
        return *self._choice(hypotheses, mixed, np.asarray(certainty)), None
