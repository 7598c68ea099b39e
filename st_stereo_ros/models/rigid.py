"""Camera motion as a projective map of (u, v, disparity, 1), which needs no calibration.

With p = (u, v, d, 1), every rigid motion of a rectified camera has the form

    w = 1 + c.p,    u' = (u + a.p) / w,    v' = (v + b.p) / w,    d' = d / w.

A motion here is the Bx3x4 matrix with rows a, b and c. Positions count from the image's centre,
and u, v and d are all in units of `UNIT` pixels.
"""

import torch
from torch import Tensor

UNIT = 256.0
_TOLERANCES = (8.0, 3.0, 1.5)  # Pixels of misfit at which a point's weight falls to a quarter.
_DISPARITY_WEIGHT = 2.0  # Disparity is known more exactly than flow.
# Where the points do not fix the motion, as on a single plane, prefer to stand still.
_RIDGE = 3e-6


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
            torch.cat([zero, zero, -targets[:, 2:] * p, change[:, 2:]], 1) * _DISPARITY_WEIGHT,
        ],
        2,
    )
    ridge = _RIDGE * torch.eye(12, 13, device=points.device)

    def solve(trust: Tensor) -> Tensor:
        trust = trust / (trust.sum(2, keepdim=True) + 1e-3)
        normal = (equations[:, :12] * trust.repeat(1, 1, 3)) @ equations.transpose(1, 2)
        return _eliminate(normal + ridge)

    solution = solve(weights)
    for tolerance in _TOLERANCES:
        misfit = (solution @ equations[:, :12] - equations[:, 12:]).reshape(points.shape)
        spread = 1 + (misfit * misfit).sum(1, keepdim=True) * (UNIT / tolerance) ** 2
        solution = solve(weights / (spread * spread))
    return solution.reshape(-1, 3, 4)


def _eliminate(system: Tensor) -> Tensor:
    """Solve a positive definite Bx12x13 system by Gauss-Jordan elimination, giving Bx1x12.

    Plain arithmetic, unlike torch.linalg, runs in CUDA graphs and in every graph runtime.
    """
    identity = torch.eye(12, device=system.device)
    for k in range(12):
        row, column = system[:, k : k + 1], system[:, :, k : k + 1]
        pivot = row[:, :, k : k + 1].clamp(min=_RIDGE / 2)
        system = system - (column - identity[:, k : k + 1]) * (row / pivot)
    return system[:, :, 12:].transpose(1, 2)
