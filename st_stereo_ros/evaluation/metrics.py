"""Disparity error measures."""

import math
import statistics
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from st_stereo_ros.geometry.rig import StereoRig

if TYPE_CHECKING:
    from st_stereo_ros.stream.estimator import StereoResult

Scores = dict[str, float]
CONFIDENCES = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def is_wrong(estimate: np.ndarray, truth: np.ndarray, metric: str = 'D1') -> np.ndarray:
    """Return the mask of pixels that `D1` or `bad-N` counts. None is set where truth is NaN."""
    limit = np.maximum(3, 0.05 * truth) if metric == 'D1' else int(metric.removeprefix('bad-'))
    return ~(np.abs(estimate - truth) <= limit) & ~np.isnan(truth)


def disparity_errors(estimate: np.ndarray, truth: np.ndarray) -> Scores:
    """Compare disparities of one shape wherever the truth is not NaN.

    Returns:
        `EPE`, the mean error in pixels; `bad-N`, the percentage over N px; and `D1`, the
        percentage over both 3 px and 5%. An estimate that is NaN counts as wrong.
    """
    known = ~np.isnan(truth)
    estimate, truth = estimate[known], truth[known]
    return {'EPE': _mean(np.nan_to_num(np.abs(estimate - truth), nan=np.inf))} | {
        name: percentage(is_wrong(estimate, truth, name))
        for name in ('D1', 'bad-1', 'bad-2', 'bad-3')
    }


def score(result: 'StereoResult', truth: np.ndarray, metric: str) -> Scores:
    """Return the dense errors, the percentage of truth that is valid, and `metric` there."""
    kept = _kept(result.disparity, result.valid, truth, metric)
    return disparity_errors(result.disparity, truth) | kept


def confidence_curve(result: 'StereoResult', truth: np.ndarray, metric: str) -> list[Scores]:
    """Return the kept share and its error at each of `CONFIDENCES`, with no other filter."""
    known = ~np.isnan(truth)
    disparity, confidence, truth = result.disparity[known], result.confidence[known], truth[known]
    return [
        {'confidence': least} | _kept(disparity, confidence >= least, truth, metric)
        for least in CONFIDENCES
    ]


def _kept(disparity: np.ndarray, valid: np.ndarray, truth: np.ndarray, metric: str) -> Scores:
    return {
        'kept': percentage(valid[~np.isnan(truth)]),
        'kept error': disparity_errors(disparity[valid], truth[valid])[metric],
    }


def temporal_error(before: np.ndarray, now: np.ndarray, flow: np.ndarray) -> float:
    """Return TEPE: the mean change, in pixels, of the signed error of each surface point.

    Args:
        before: HxW estimate less truth in one frame, NaN where unknown.
        now: The same for the next frame.
        flow: HxWx2, from the first frame to the second; NaN where the point is lost.
    """
    rows, columns = np.mgrid[: before.shape[0], : before.shape[1]]
    change = np.abs(_sample(now, columns + flow[..., 0], rows + flow[..., 1]) - before)
    return _mean(change[~np.isnan(change)])


def jitter(before: np.ndarray, now: np.ndarray, motion: np.ndarray, rig: StereoRig) -> float:
    """Return the percentage of `before` that, moved by the camera, lands over 1 px from `now`.

    Only pixels that start below the principal point and stay in view count. `motion` is the 4x4
    transform of still points from the first camera's axes to the second's.
    """
    rows, columns = np.mgrid[: before.shape[0], : before.shape[1]]
    low = rows > rig.cy
    # Points are divided by their depth, so that those at infinity need no special case.
    nearness = before[low] / (rig.fx * rig.baseline)
    rays = (columns[low] - rig.cx) / rig.fx, (rows[low] - rig.cy) / rig.fy
    x, y, z = motion[:3] @ np.stack([*rays, np.ones_like(nearness), nearness])
    z = np.where(z > 0, z, np.nan)
    miss = np.abs(_sample(now, x / z * rig.fx + rig.cx, y / z * rig.fy + rig.cy) - before[low] / z)
    return percentage(miss[~np.isnan(miss)] > 1)


def _sample(image: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Read the nearest pixels, as interpolation would mix surfaces. Outside, give NaN."""
    columns, rows = np.rint(columns), np.rint(rows)
    inside = (columns >= 0) & (columns < image.shape[1]) & (rows >= 0) & (rows < image.shape[0])
    values = np.full(inside.shape, np.nan)
    values[inside] = image[rows[inside].astype(int), columns[inside].astype(int)]
    return values


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else math.nan


def percentage(flags: np.ndarray) -> float:
    """Return the percentage of flags that are set, or NaN if there are none."""
    return 100 * _mean(flags)


def ratio(value: float, reference: float) -> float:
    """Divide, giving NaN for a reference of zero."""
    return value / reference if reference else math.nan


def mean_scores(scores: Iterable[Scores]) -> Scores:
    """Average each score over the entries in which it exists."""
    values: dict[str, list[float]] = {}
    for entry in scores:
        for name, value in entry.items():
            values.setdefault(name, []).extend([] if math.isnan(value) else [value])
    return {name: statistics.mean(known or [math.nan]) for name, known in values.items()}
