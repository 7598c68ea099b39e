"""Twins of `models.rigid`. Points are 4xN, with a row of ones; N is a multiple of eight.

Each equation says `(A a + B b + C c) . p = R` of a motion's rows a, b and c. It is kept as the
four numbers A, B, C and R, followed by its weight.
"""

import cv2
import numpy as np

from st_stereo_ros.models import rigid
from st_stereo_ros.models.rigid import DISPARITY_WEIGHT, TONE_TOLERANCE, TYPICAL_SLOPE, UNIT
from st_stereo_ros.runtime.cpu.kernels import inline, kernel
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

_fitting = inline(rigid.fitting)
_RIDGE = rigid.RIDGE * np.eye(12)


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


def fit_motion(points: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the 3x4 motion that takes most points to their 3xN targets."""
    equations = np.zeros((3, 5, len(weights)), np.float32)
    equations[0, 0] = equations[1, 1] = 1
    equations[:, 2], equations[:, 3], equations[:, 4] = -targets, targets - points[:3], weights
    equations[2, :4] *= DISPARITY_WEIGHT
    for tolerance in rigid.TOLERANCES:
        terms = np.einsum('ij,jn->in', _solve(points, equations), points)
        misfit = np.einsum('ein,in->en', equations[:, :3], terms) - equations[:, 3]
        equations[:, 4] = weights * rigid.fitting((misfit * misfit).sum(0), tolerance / UNIT)
    return _solve(points, equations)


def align_motion(
    motion: np.ndarray, points: np.ndarray, tone: np.ndarray, weights: np.ndarray, old: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the corrected motion, and the correlation of the two frames' tones under it.

    `old` begins with disparity and confidence, and ends with tone and its two central differences.
    """
    equations = np.zeros((2, 5, len(tone)), np.float32)
    seen = np.empty((5, len(tone)), np.float32)
    for _ in range(rigid.ALIGNMENTS):
        _align(len(tone) // LANES, motion, points, tone, weights, old, seen, equations)
        motion = motion + _solve(points, equations)
    both = np.stack([tone, seen[2]])
    (now, shared), (_, before) = np.einsum('in,jn->ij', both * (weights * seen[1]), both)
    return motion, shared / np.sqrt(now * before + 1)


@kernel
def _align(
    task: int,
    motion: np.ndarray,
    points: np.ndarray,
    tone: np.ndarray,
    weights: np.ndarray,
    old: np.ndarray,
    seen: np.ndarray,
    equations: np.ndarray,
) -> None:
    n, (channels, height, width) = task * LANES, old.shape
    u, v, d = move(motion, load(points, (0, n)), load(points, (1, n)), load(points, (2, n)))
    at, shares = corners(old, u * (UNIT / 4) + width / 2, v * (UNIT / 4) + height / 2)
    for c in range(len(seen)):
        store(seen, (c, n), sample(old, c if c < 2 else channels - 5 + c, at, shares))
    darker, nearer = load(tone, n) - load(seen, (2, n)), load(seen, (0, n)) / UNIT - d
    du = load(seen, (3, n)) * (UNIT / 8 / TYPICAL_SLOPE)
    dv = load(seen, (4, n)) * (UNIT / 8 / TYPICAL_SLOPE)
    trust = load(weights, n) * load(seen, (1, n)) * _fitting(nearer * nearer, 1.5 / UNIT)
    alike = trust * _fitting(darker * darker, TONE_TOLERANCE) / (1 + du * du + dv * dv)
    by_tone = du, dv, -(du * u + dv * v), darker / TYPICAL_SLOPE, alike
    by_depth = full(0), full(0), d * -DISPARITY_WEIGHT, nearer * DISPARITY_WEIGHT, trust
    for i in range(5):
        store(equations, (0, i, n), by_tone[i])
        store(equations, (1, i, n), by_depth[i])


def _solve(points: np.ndarray, equations: np.ndarray) -> np.ndarray:
    """Solve Ex5xN equations, with a ridge that grows with the last ones' weights."""
    sums = np.empty((12, 16))
    _normal(12, points, equations, sums)
    ridge = _RIDGE * (float(equations[-1, 4].sum()) + 1e-3)
    return cv2.solve(sums[:, :12] + ridge, sums[:, 15:])[1].reshape(3, 4).astype(np.float32)


@kernel
def _normal(task: int, points: np.ndarray, equations: np.ndarray, sums: np.ndarray) -> None:
    """Fill in a 4x4 block of the normal equations."""
    i, j = task >> 2, task & 3
    for row in range(4):
        u = v = d = one = full(0)
        for n in range(0, points.shape[1], LANES):
            factor = full(0)
            for e in range(len(equations)):
                factor += (
                    load(equations, (e, 4, n))
                    * load(equations, (e, i, n))
                    * load(equations, (e, j, n))
                )
            factor *= load(points, (row, n))
            u, v = u + factor * load(points, (0, n)), v + factor * load(points, (1, n))
            d, one = d + factor * load(points, (2, n)), one + factor
        for column in range(4):
            sums[4 * i + row, 4 * j + column] = total((u, v, d, one)[column])
