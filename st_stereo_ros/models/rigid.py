"""Camera motion as a projective map of (u, v, disparity, 1), which needs no calibration.

With p = (u, v, d, 1), every rigid motion of a rectified camera has the form

    w = 1 + c.p,    u' = (u + a.p) / w,    v' = (v + b.p) / w,    d' = d / w.

A motion here is the Bx3x4 matrix with rows a, b and c. Positions count from the image's centre,
and u, v and d are all in units of `UNIT` pixels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

UNIT = 256.0
TOLERANCES = (6.0, 2.0)  # Pixels of misfit at which a point's weight falls to a quarter.
DISPARITY_WEIGHT = 2.0  # Disparity is known more exactly than flow.
# Where the points do not fix the motion, as on a single plane, prefer to stand still.
RIDGE = 3e-6
ALIGNMENTS = 3
TONE_TOLERANCE = 0.4
TYPICAL_SLOPE = 0.025 * UNIT  # Of tone. Steeper places count no more than these.


def move(points: Tensor, motion: Tensor) -> Tensor:
    """Apply a motion to Bx3xN points (u, v, d)."""
    terms = motion[:, :, :3] @ points + motion[:, :, 3:]
    moved = torch.cat([points[:, :2] + terms[:, :2], points[:, 2:]], 1)
    return moved / (1 + terms[:, 2:]).clamp(min=0.1)


def undo_depth_change(points: Tensor, disparity: Tensor, motion: Tensor) -> Tensor:
    """Return the disparity along the rays of Bx3xN `points` that a motion turns into BxKxN."""
    c = motion[:, 2:]
    turn = 1 + c[..., :2] @ points[:, :2] + c[..., 3:]
    return disparity * turn / (1 - c[..., 2:3] * disparity).clamp(min=0.1)


def fit_motion(points: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Fit the motion that takes most Bx3xN `points` to their `targets`, given Bx1xN weights.

    Least squares is reweighted a few times, which discards moving objects and bad matches.
    """
    p = torch.cat([points, torch.ones_like(weights)], 1)
    zero, change = torch.zeros_like(p), targets - points
    equations = torch.cat(  # Bx13x3N: twelve coefficients and the right-hand side.
        [
            torch.cat([p, zero, -targets[:, :1] * p, change[:, :1]], 1),
            torch.cat([zero, p, -targets[:, 1:2] * p, change[:, 1:2]], 1),
            torch.cat([zero, zero, -targets[:, 2:] * p, change[:, 2:]], 1) * DISPARITY_WEIGHT,
        ],
        2,
    )
    solution = _solve(equations, weights.repeat(1, 1, 3), weights)
    for tolerance in TOLERANCES:
        misfit = (solution @ equations[:, :12] - equations[:, 12:]).reshape(points.shape)
        trust = weights * fitting((misfit * misfit).sum(1, keepdim=True), tolerance / UNIT)
        solution = _solve(equations, trust.repeat(1, 1, 3), trust)
    return solution.reshape(-1, 3, 4)


def align_motion(
    motion: Tensor, points: Tensor, tone: Tensor, weights: Tensor, old: Tensor
) -> tuple[Tensor, Tensor]:
    """Correct a motion by Gauss-Newton steps, until the other frame looks alike where points land.

    Flow is wrong by pixels where the ground rushes past; this is not.

    Args:
        motion: One that is right within about a cell.
        points: Bx3xN.
        tone: Their Bx1xN local contrast, in -1..1.
        weights: Their Bx1xN confidence.
        old: The other frame's tone, disparity in pixels and confidence, Bx3xHxW in cells of 4 px.

    Returns:
        The motion, and the Bx1x1 correlation of the two frames' tones under it.
    """
    height, width = old.shape[2:]
    padded = functional.pad(old[:, :1], (1, 1, 1, 1), mode='replicate')
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    old = torch.cat([old, torch.cat([across, down], 1) * (UNIT / 8 / TYPICAL_SLOPE)], 1)
    p = torch.cat([points, torch.ones_like(weights)], 1)
    for _ in range(ALIGNMENTS):
        u, v, d = move(points, motion).split(1, 1)
        grid = torch.stack([(u * (UNIT / 2) + 1) / width, (v * (UNIT / 2) + 1) / height], 3)
        seen = functional.grid_sample(old, grid, align_corners=False)[:, :, 0]
        old_tone, old_d, confidence, du, dv = seen.split(1, 1)
        darker, nearer = tone - old_tone, old_d / UNIT - d
        trust = weights * confidence * fitting(nearer * nearer, 1.5 / UNIT)
        alike = trust * fitting(darker * darker, TONE_TOLERANCE) / (1 + du * du + dv * dv)
        by_tone = torch.cat([du * p, dv * p, -(du * u + dv * v) * p, darker / TYPICAL_SLOPE], 1)
        by_depth = functional.pad(torch.cat([-d * p, nearer], 1), (0, 0, 8, 0)) * DISPARITY_WEIGHT
        step = _solve(torch.cat([by_tone, by_depth], 2), torch.cat([alike, trust], 2), trust)
        motion = motion + step.reshape(-1, 3, 4)
    products = torch.cat([tone * old_tone, tone * tone, old_tone * old_tone], 1)
    shared, now, before = (products * (weights * confidence)).sum(2, keepdim=True).split(1, 1)
    return motion, shared * torch.rsqrt(now * before + 1)


def fitting(square: Any, tolerance: float) -> Any:
    """Return a weight that falls to a quarter where a squared misfit reaches the tolerance."""
    spread = 1 + square / (tolerance * tolerance)
    return 1 / (spread * spread)


def _solve(equations: Tensor, weights: Tensor, trust: Tensor) -> Tensor:
    """Solve Bx13xM equations by weighted least squares, with a ridge that grows with `trust`."""
    normal = (equations[:, :12] * weights) @ equations.transpose(1, 2)
    normal = normal / (trust.sum(2, keepdim=True) + 1e-3)
    return _eliminate(normal + RIDGE * torch.eye(12, 13, device=equations.device))


def _eliminate(system: Tensor) -> Tensor:
    """Solve a positive definite Bx12x13 system by Gauss-Jordan elimination, giving Bx1x12.

    Plain arithmetic, unlike torch.linalg, runs in CUDA graphs and in ONNX.
    """
    identity = torch.eye(12, device=system.device)
    for k in range(12):
        row, column = system[:, k : k + 1], system[:, :, k : k + 1]
        pivot = row[:, :, k : k + 1].clamp(min=RIDGE / 2)
        system = system - (column - identity[:, k : k + 1]) * (row / pivot)
    return system[:, :, 12:].transpose(1, 2)
