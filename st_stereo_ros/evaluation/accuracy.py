"""Scores a model, with tuned SGBM beside it."""

import math
import statistics

import numpy as np

from st_stereo_ros.data.benchmarks import Benchmark
from st_stereo_ros.data.images import read_image
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import disparity_errors
from st_stereo_ros.evaluation.sgbm import TunedSgbm, fill_holes
from st_stereo_ros.stream.estimator import StereoEstimator

Scores = dict[str, float]


def score(disparity: np.ndarray, valid: np.ndarray, truth: np.ndarray, metric: str) -> Scores:
    """Return the dense errors, the percentage of truth that `valid` keeps, and `metric` there."""
    kept = np.where(valid, truth, np.nan)
    return disparity_errors(disparity, truth) | {
        'kept': 100 * float(np.isfinite(kept).sum() / np.isfinite(truth).sum().clip(min=1)),
        'kept error': disparity_errors(disparity, kept)[metric],
    }


def mean_scores(scenes: dict[str, Scores]) -> Scores:
    """Average over the scenes in which each score exists."""
    return {
        name: statistics.fmean(
            [s[name] for s in scenes.values() if not math.isnan(s[name])] or [math.nan]
        )
        for name in next(iter(scenes.values()))
    }


def score_benchmark(
    benchmark: Benchmark, estimator: StereoEstimator
) -> dict[str, dict[str, Scores]]:
    """Return scores by method and scene. History is scored where every scene has some."""
    peer, model = TunedSgbm(estimator.settings.disparity_range), estimator.settings.model
    with_history = all(len(case.pairs) > 1 for case in benchmark.cases)
    scores: dict[str, dict[str, Scores]] = {}
    for case in benchmark.cases:
        truth = case.truth()
        pairs = [tuple(map(read_image, pair)) for pair in case.pairs[0 if with_history else -1 :]]
        if truth.shape != pairs[-1][0].shape[:2]:
            raise StereoError(f'{case.truth_path} and {case.pairs[-1][0]} differ in size')
        estimator.reset()
        alone, sparse = estimator(*pairs[-1]), peer(*pairs[-1])
        maps = {'SGBM': (fill_holes(sparse), sparse >= 0), model: (alone.disparity, alone.valid)}
        if with_history:
            estimator.reset()
            for pair in pairs:
                fused = estimator(*pair)
            maps[f'{model}, history'] = fused.disparity, fused.valid
        for method, (disparity, valid) in maps.items():
            scores.setdefault(method, {})[case.name] = score(
                disparity, valid, truth, benchmark.metric
            )
    return scores
