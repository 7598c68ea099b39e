"""Scores a model with and without history, with tuned SGBM beside it."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from st_stereo_ros.data.benchmarks import Benchmark, Case
from st_stereo_ros.data.clips import Clip
from st_stereo_ros.data.images import read_image, write_image
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation import metrics
from st_stereo_ros.evaluation.maps import draw_errors, map_path
from st_stereo_ros.evaluation.metrics import Scores, mean_scores, ratio
from st_stereo_ros.evaluation.sgbm import TunedSgbm, fill_holes
from st_stereo_ros.geometry.images import check_pair
from st_stereo_ros.stream.estimator import StereoEstimator, StereoResult

Pair = tuple[np.ndarray, np.ndarray]
Method = Callable[[np.ndarray, np.ndarray], StereoResult]


@dataclasses.dataclass(frozen=True)
class _Run:
    """One method on one case."""

    scores: Scores
    curve: list[Scores]
    last: StereoResult


def read_pair(case: Case | Clip, frame: int = -1) -> Pair:
    """Return the images of one of a case's frames."""
    left, right = map(read_image, case.pairs[frame])
    try:
        check_pair(left, right)
    except StereoError as error:
        raise StereoError(f'{case.pairs[frame][0]}: {error}') from None
    return left, right


def alone(estimator: StereoEstimator, left: np.ndarray, right: np.ndarray) -> StereoResult:
    """Estimate without history."""
    estimator.reset()
    return estimator(left, right)


def score_benchmark(
    benchmark: Benchmark, estimator: StereoEstimator, cuts: bool = True, maps: Path | None = None
) -> dict[str, Any]:
    """Return a benchmark's entry in the JSON report, which docs/evaluation.md describes.

    Args:
        benchmark: What to score. History is scored if every case has some.
        estimator: The model.
        cuts: Whether to score each case's last pair after a pair of another scene, too.
        maps: A folder for a picture of each case's last pair.
    """
    model, metric, cases = estimator.settings.model, benchmark.metric, benchmark.cases
    history = f'{model}, history'
    methods: dict[str, Method] = {
        'SGBM': functools.partial(_sgbm, TunedSgbm(estimator.settings.disparity_range)),
        model: functools.partial(alone, estimator),
    }
    if all(len(case.pairs) > 1 for case in cases):
        methods[history] = estimator
    scenes: dict[str, dict[str, Scores]] = {name: {} for name in methods}
    curves: dict[str, list[list[Scores]]] = {name: [] for name in methods if name != 'SGBM'}
    cut: dict[str, Scores] = {}
    for number, case in enumerate(cases):
        runs = {}
        for name, method in methods.items():
            estimator.reset()
            runs[name] = _run(case, method, metric, whole=name == history)
            scenes[name][case.name] = runs[name].scores
        for name in curves:
            curves[name].append(runs[name].curve)
        pair, truth = read_pair(case), case.truth()
        if cuts and truth is not None:
            # Turned half round, with its views swapped, a pair is a valid one of another scene.
            turned = pair[1][::-1, ::-1], pair[0][::-1, ::-1]
            other = read_pair(cases[number - 1]) if len(cases) > 1 else turned
            alone(estimator, *(cv2.resize(image, truth.shape[::-1]) for image in other))
            results = {'single pair': runs[model].last, 'after a cut': estimator(*pair)}
            cut[case.name] = {
                name: metrics.disparity_errors(result.disparity, truth)[metric]
                for name, result in results.items()
            }
        if maps:
            picture = draw_errors(pair[0], {n: runs[n].last for n in curves}, truth, metric)
            write_image(map_path(maps, benchmark, case), picture)

    means = {name: mean_scores(scores.values()) for name, scores in scenes.items()}
    for mean in means.values():
        mean['kept error of dense'] = ratio(mean.get('kept error', math.nan), mean.get(metric, 0))
    report = {'name': benchmark.name, 'metric': metric, 'mean': means, 'scenes': scenes}
    report['curve'] = {name: _mean_curve(each) for name, each in curves.items()}
    if history in means:
        report['history ratio'] = {k: ratio(v, means[model][k]) for k, v in means[history].items()}
    if cut:
        mean = mean_scores(cut.values())
        share = ratio(mean['after a cut'], mean['single pair'])
        report['cut'] = {'mean': mean, 'ratio': share, 'scenes': cut}
    return report


def _sgbm(peer: TunedSgbm, left: np.ndarray, right: np.ndarray) -> StereoResult:
    sparse = peer(left, right)
    return StereoResult(fill_holes(sparse), (sparse >= 0).astype(np.float32), sparse >= 0)


def _mean_curve(curves: list[list[Scores]]) -> list[Scores]:
    return [mean_scores(points) for points in zip(*curves, strict=True)]


def _run(case: Case | Clip, method: Method, metric: str, whole: bool) -> _Run:
    """Play a case; only if `whole` does that include pairs that no score looks at."""
    if isinstance(case, Clip):
        return _run_clip(case, method, metric)
    truth = case.truth()
    for frame in range(-len(case.pairs) if whole else -1, 0):
        result = method(*read_pair(case, frame))
    check_sizes(case, -1, result.disparity, truth)
    curve = metrics.confidence_curve(result, truth, metric)
    return _Run(metrics.score(result, truth, metric), curve, result)


def _run_clip(clip: Clip, method: Method, metric: str) -> _Run:
    frames, curves = [], []
    result, truth = method(*read_pair(clip, 0)), clip.truth(0)
    for frame in range(1, len(clip.pairs)):
        before, truth_before = result.disparity, truth
        result, truth, flow = method(*read_pair(clip, frame)), clip.truth(frame), clip.flow(frame)
        now = result.disparity
        check_sizes(clip, frame, now, before, truth, truth_before, flow)
        scores = {'jitter': metrics.jitter(before, now, clip.motion(frame), clip.rig)}
        if truth is not None:
            scores |= metrics.score(result, truth, metric)
            curves.append(metrics.confidence_curve(result, truth, metric))
            if flow is not None and truth_before is not None:
                scores['TEPE'] = metrics.temporal_error(before - truth_before, now - truth, flow)
        frames.append(scores)
    return _Run(mean_scores(frames), _mean_curve(curves), result)


def check_sizes(case: Case | Clip, frame: int, *arrays: np.ndarray | None) -> None:
    """Refuse images and truth of a frame that differ in size."""
    if len({array.shape[:2] for array in arrays if array is not None}) > 1:
        raise StereoError(f'{case.pairs[frame][0]} and its truth or neighbour differ in size')
