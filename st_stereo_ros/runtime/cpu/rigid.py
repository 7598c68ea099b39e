"""The twin of `models.rigid`.

Each equation says `(A a + B b + C c) . p = R` of a motion's rows a, b and c. It is kept as the
four numbers A, B, C and R, followed by its weight.
"""

import numpy as np

from st_stereo_ros.models import rigid
from st_stereo_ros.models.fusion import LOOKS
from st_stereo_ros.models.rigid import (
    ALIGNMENTS,
    DISPARITY_WEIGHT,
    RIDGE,
    TOLERANCES,
    TONE_TOLERANCE,
    TYPICAL_SLOPE,
    UNIT,
)
from st_stereo_ros.runtime.cpu.buffers import aligned, array
from st_stereo_ros.runtime.cpu.compiling import inline
from st_stereo_ros.runtime.cpu.kernels import Kernel
from st_stereo_ros.runtime.cpu.sampling import corners, sample
from st_stereo_ros.runtime.cpu.vectors import (
    LANES,
    Vector,
    full,
    load,
    maximum,
    read,
    store,
    total,
)

# The channels of what is remembered. Tone's central differences, across and down, follow it.
DISPARITY, CONFIDENCE, FIRST_LOOK, TONE = 0, 1, 2, 2 + LOOKS
# The rows of what is known of each point: (u, v, d, 1), its target, and three weights.
_TARGET, _TRUST, _TONE, _CONFIDENCE = 4, 7, 8, 9
_fitting = inline(rigid.fitting)


@inline
def term(motion: np.ndarray, row: int, u: Vector, v: Vector, d: Vector) -> Vector:
    """Multiply points by a row of a 3x4 motion."""
    across, down = read(motion, (row, 0)) * u, read(motion, (row, 1)) * v
    return across + down + read(motion, (row, 2)) * d + read(motion, (row, 3))


@inline
def move(motion: np.ndarray, u: Vector, v: Vector, d: Vector) -> tuple[Vector, Vector, Vector]:
    """Apply a motion to points."""
    w = maximum(1 + term(motion, 2, u, v, d), 0.1)
    return (u + term(motion, 0, u, v, d)) / w, (v + term(motion, 1, u, v, d)) / w, d / w


def find_motion(old: np.ndarray, disparity: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Fit and align a motion on every fourth cell of HxW maps.

    The `others` are flow across and down, the old disparity along it, the trust in those, tone
    and confidence.

    Returns:
        The 3x4 motion, over a row that starts with the correlation of the frames' tones under it.
    """
    (height, width), count = disparity.shape, disparity.size // 16
    # All but the `cells` keep a weight of zero.
    points, base = aligned(10, count + -count % LANES), aligned(10, height // 4, width // 4)
    cells = points[:, :count].reshape(base.shape)
    cells[0] = base[_TARGET] = np.arange(4 - 2 * width, 2 * width, 16) / UNIT
    cells[1] = base[_TARGET + 1] = np.arange(4 - 2 * height, 2 * height, 16)[:, None] / UNIT
    cells[3] = 1
    for row, each in zip((2, *range(_TARGET, 10)), (disparity, *others), strict=True):
        _pick(height // 4, each[1::4, 1::4], row < _TRUST, base[row], cells[row])
    found = array(4, 4)
    _find(1, points, old, array(3, 5, points.shape[1]), found)
    return found


@Kernel
def _pick(y: int, source: np.ndarray, pixels: int, base: np.ndarray, target: np.ndarray) -> None:
    for x in range(source.shape[1]):
        target[y, x] = base[y, x] + source[y, x] * (1 / UNIT if pixels else 1)


@Kernel
def _find(
    _: int, points: np.ndarray, old: np.ndarray, equations: np.ndarray, found: np.ndarray
) -> None:
    fits = 1 + len(TOLERANCES)
    sums, system = np.empty(192 * LANES, np.float32), np.empty(12 * 13, np.float64)
    for row in (0, 2):
        store(found, (row, 0), full(0))
    for step in range(fits + ALIGNMENTS):
        if step < fits:
            _ask_of_flow(points, found, TOLERANCES[step - 1] / UNIT if step else np.inf, equations)
        else:
            found[3, 0] = _ask_of_tone(points, found, old, equations)
        _solve(points, equations, int(step >= fits), sums, system)
        for k in range(12):
            found[k >> 2, k & 3] = system[13 * k + 12] + (step >= fits) * found[k >> 2, k & 3]


@inline
def _ask_of_flow(
    points: np.ndarray, motion: np.ndarray, tolerance: float, equations: np.ndarray
) -> None:
    """Ask that points reach their targets, the less the more they miss them under `motion`."""
    for n in range(0, points.shape[1], LANES):
        u, v, d = load(points, (0, n)), load(points, (1, n)), load(points, (2, n))
        squares, turn = full(0), term(motion, 2, u, v, d)
        for e in range(3):
            scale, target = DISPARITY_WEIGHT if e == 2 else 1.0, load(points, (_TARGET + e, n))
            change = target - load(points, (e, n))
            misfit = scale * (term(motion, e, u, v, d) * int(e < 2) - target * turn - change)
            squares += misfit * misfit
            row = full(int(e == 0)), full(int(e == 1)), -target * scale, change * scale
            for i in range(4):
                store(equations, (e, i, n), row[i])
        for e in range(3):
            store(equations, (e, 4, n), load(points, (_TRUST, n)) * _fitting(squares, tolerance))


@inline
def _ask_of_tone(
    points: np.ndarray, motion: np.ndarray, old: np.ndarray, equations: np.ndarray
) -> float:
    """Ask, in the last two equations, for a step towards equal tone and depth; return `alike`."""
    _, height, width = old.shape
    shared = now = before = full(0)
    for n in range(0, points.shape[1], LANES):
        u, v, d = move(motion, load(points, (0, n)), load(points, (1, n)), load(points, (2, n)))
        at, shares = corners(old, u * (UNIT / 4) + width / 2, v * (UNIT / 4) + height / 2)
        for i, channel in enumerate((DISPARITY, CONFIDENCE, TONE, TONE + 1, TONE + 2)):
            store(equations, (0, i, n), sample(old, channel, at, shares))
        tone, old_tone = load(points, (_TONE, n)), load(equations, (0, 2, n))
        darker, nearer = tone - old_tone, load(equations, (0, 0, n)) / UNIT - d
        du = load(equations, (0, 3, n)) * (UNIT / 8 / TYPICAL_SLOPE)
        dv = load(equations, (0, 4, n)) * (UNIT / 8 / TYPICAL_SLOPE)
        sure = load(points, (_CONFIDENCE, n)) * load(equations, (0, 1, n))
        trust = sure * _fitting(nearer * nearer, 1.5 / UNIT)
        alike = trust * _fitting(darker * darker, TONE_TOLERANCE) / (1 + du * du + dv * dv)
        by_tone = du, dv, -(du * u + dv * v), darker / TYPICAL_SLOPE, alike
        by_depth = full(0), full(0), d * -DISPARITY_WEIGHT, nearer * DISPARITY_WEIGHT, trust
        for i in range(5):
            store(equations, (1, i, n), by_tone[i])
            store(equations, (2, i, n), by_depth[i])
        shared += sure * tone * old_tone
        now, before = now + sure * tone * tone, before + sure * old_tone * old_tone
    return total(shared) / np.sqrt(total(now) * total(before) + np.float32(1))


@inline
def _solve(
    points: np.ndarray, equations: np.ndarray, first: int, sums: np.ndarray, system: np.ndarray
) -> None:
    """Leave the least-squares solution of the equations from `first` on in a 12x13 `system`."""
    for at in range(0, len(sums), LANES):
        store(sums, at, full(0))
    trust = full(0)
    for n in range(0, points.shape[1], LANES):
        trust += load(equations, (2, 4, n))
        for i in range(3):
            for j in range(i, 4):  # Both pairs of indices are symmetric.
                factor = full(0)
                for e in range(first, 3):
                    weighted = load(equations, (e, 4, n)) * load(equations, (e, i, n))
                    factor += weighted * load(equations, (e, j, n))
                for a in range(4):
                    for b in range(a, 4):
                        at = (64 * i + 16 * j + 4 * a + b) * LANES
                        product = factor * load(points, (a, n)) * load(points, (b, n))
                        store(sums, at, load(sums, at) + product)
    for row in range(12):
        for column in range(13):
            i, a, j, b = row >> 2, row & 3, column >> 2, column & 3 if column < 12 else 3
            at = (64 * min(i, j) + 16 * max(i, j) + 4 * min(a, b) + max(a, b)) * LANES
            ridge = RIDGE * (total(trust) + 1e-3) * (row == column)
            system[13 * row + column] = total(load(sums, at)) + ridge
    for k in range(12):
        pivot = max(system[14 * k], RIDGE / 2 * (total(trust) + 1e-3))
        for column in range(k + 1, 13):
            share = system[13 * k + column] / pivot
            for row in range(12):
                system[13 * row + column] -= system[13 * row + k] * share
            system[13 * k + column] = share
