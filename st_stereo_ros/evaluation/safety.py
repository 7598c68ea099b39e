"""Trials of whether a model knows when not to answer. docs/evaluation.md defines each."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from st_stereo_ros.data.benchmarks import Benchmark
from st_stereo_ros.data.synthetic.drive import GeneratedDrive
from st_stereo_ros.data.synthetic.layouts import random_scene
from st_stereo_ros.data.synthetic.sensor import Sensor
from st_stereo_ros.evaluation import hazards
from st_stereo_ros.evaluation.accuracy import Pair, alone, check_sizes, read_pair
from st_stereo_ros.evaluation.hazards import Shot
from st_stereo_ros.evaluation.metrics import Scores, is_wrong, mean_scores, percentage, score
from st_stereo_ros.geometry.calibration import Size
from st_stereo_ros.stream.estimator import StereoEstimator, StereoResult

Trial = dict[str, Scores]  # By case.
SIZE, DRIFT_SIZE = (640, 256), (384, 160)
RANGES = (32, 64, 192, 384, 768)
_STREAM = 3  # Of random numbers. Training draws from 0 and 1, and the built-in drive from 2.
_SHALLOW = 24  # Pixels of disparity that fit the shortest range.
_SCORED, _RUN_UP = 10, 5  # Frames at the end of a long run; and before those, in a short one.


def safety_report(
    estimator: StereoEstimator, benchmarks: list[Benchmark], scenes: int, frames: int
) -> dict[str, dict[str, Trial]]:
    """Return scores by trial, set and case, from `scenes` of each set and runs of `frames`."""
    generated = generated_shots(scenes, SIZE, 0.5 * estimator.settings.disparity_range)
    report: dict[str, dict[str, Trial]] = {'blind': {}, 'passing': {}, 'conditions': {}}
    real = ((each.name, real_shots(each, scenes)) for each in benchmarks)
    for name, shots in itertools.chain([('generated', generated)], real):
        if shots:
            report['blind'][name] = try_blind_views(estimator, shots)
            report['passing'][name] = try_passing_objects(estimator, shots)
            report['conditions'][name] = try_conditions(estimator, shots)
    report['drift'] = {'generated': try_drift(estimator, frames, DRIFT_SIZE)}
    report['ranges'] = {'generated': try_ranges(estimator, scenes, SIZE, RANGES)}
    return report


def generated_shots(count: int, size: Size, nearest: float, gloss: bool = True) -> list[Shot]:
    """Render scenes that training never draws, with disparities up to about `nearest`."""
    shots = []
    for number in range(count):
        rng = np.random.default_rng((number, _STREAM))
        scene = random_scene(rng, (size[1], size[0]))
        scene.solids['gloss'] *= gloss
        baseline = scene.camera.baseline * nearest / np.quantile(scene.view().disparity, 0.99)
        camera = dataclasses.replace(scene.camera, baseline=min(baseline, 0.9), row_error=0)
        views = [dataclasses.replace(scene, camera=camera).view(right=r) for r in (False, True)]
        sensor = Sensor(gain=0.42 / float(views[0].radiance.mean()), noise=0)
        left, right = (sensor.record(view.radiance, rng).astype(np.float32) for view in views)
        truth = views[0].disparity
        unscored = views[0].motion_to(views[1]).occluded | (truth < 1) | (truth > nearest)
        shots.append(Shot(left, right, np.where(unscored, np.float32(np.nan), truth)))
    return shots


def real_shots(benchmark: Benchmark, count: int) -> list[Shot]:
    """Return the last pairs of a benchmark's first cases, if it has truth."""
    shots = []
    for case in benchmark.cases[:count]:
        if (truth := case.truth()) is not None:
            left, right = (image.astype(np.float32) for image in read_pair(case))
            check_sizes(case, -1, left, truth)
            shots.append(Shot(left, right, truth))
    return shots


def try_blind_views(estimator: StereoEstimator, shots: list[Shot]) -> Trial:
    """Return the percentage of unmeasurable pixels that are valid and wrong."""
    rng, found = np.random.default_rng(0), collections.defaultdict(list)
    for shot in shots:
        for name, blind in hazards.blind_views(shot, estimator.settings.disparity_range):
            pair = blind.record(rng)
            single = _misleading(alone(estimator, *pair), blind.truth)
            alone(estimator, *shot.record(rng))
            after = _misleading(estimator(*pair), blind.truth)
            found[name].append({'single pair': single, 'after a good pair': after})
    trial = _means(found)
    for name, scenes in found.items():
        trial[name]['worst'] = float(np.fmax.reduce([v for s in scenes for v in s.values()]))
    return trial


def try_passing_objects(estimator: StereoEstimator, shots: list[Shot]) -> Trial:
    """Show a still scene twice, then twice with an object in range, then without it again."""
    rng, found = np.random.default_rng(0), collections.defaultdict(list)
    for shot, width in itertools.product(shots, hazards.WIDTHS):
        disparity = round(0.7 * estimator.settings.disparity_range)
        blocked = hazards.with_object(shot, width, disparity)
        pairs = [each.record(rng) for each in (shot, shot, blocked, blocked, shot)]
        results = list(_play(estimator, pairs))
        single = alone(estimator, *pairs[2]), alone(estimator, *pairs[4])
        board = blocked.truth
        # Where the scene itself is as near as the object was, that depth is no ghost.
        gone = np.where(np.isnan(shot.truth) | is_wrong(board, shot.truth), board, np.nan)
        for name, (entered, left) in {'single pair': single, 'history': results[2::2]}.items():
            found[f'{width}, {name}'].append(
                {
                    'seen': _confirming(entered, board),
                    'valid and wrong': _misleading(entered, board),
                    'ghost': _confirming(left, gone),
                    'valid and wrong after': _misleading(left, shot.truth + 0 * board),
                }
            )
    return _means(found)


def try_conditions(estimator: StereoEstimator, shots: list[Shot]) -> Trial:
    """Score each condition alone, and as the second frame of a still camera."""
    rng, found = np.random.default_rng(0), collections.defaultdict(list)
    for shot in shots:
        for name, changed in hazards.conditions(shot):
            results = _play(estimator, [changed.record(rng), changed.record(rng)])
            for case, result in zip((name, f'{name}, history'), results, strict=True):
                found[case].append(_errors(result, shot.truth))
    return _means(found)


def try_drift(estimator: StereoEstimator, frames: int, size: Size) -> Trial:
    """Score the end of a long run, beside the same pairs after a short run and alone."""
    rng, found = np.random.default_rng(0), {}
    gaps = rng.choice([1, 2, 3, 6], frames, p=[0.5, 0.25, 0.15, 0.1])
    for name, steps in {'still': 0 * gaps, 'moving': 0 * gaps + 1, 'dropping': gaps}.items():
        times = np.cumsum(steps).tolist()
        drive = GeneratedDrive(size, times[-1] + 1, seed=11)
        render = functools.lru_cache(maxsize=1)(drive.frame)
        ending: collections.deque = collections.deque(maxlen=_RUN_UP + _SCORED)
        estimator.reset()
        for time in times:
            frame = render(time)
            pair = Shot(frame.left, frame.right, np.empty(size[::-1]), noise=1.5).record(rng)
            ending.append((pair, estimator(*pair)))
        pairs, whole = zip(*ending, strict=True)
        runs = {
            'single pair': [alone(estimator, *pair) for pair in pairs[-_SCORED:]],
            'short run': list(_play(estimator, pairs)),
            'long run': list(whole),
        }
        truths = [np.where(t >= 1, t, np.nan) for t in map(drive.truth, times[-_SCORED:])]
        for run, results in runs.items():
            found[f'{name}, {run}'] = list(map(_errors, results[-_SCORED:], truths))
    return _means(found)


def try_ranges(
    estimator: StereoEstimator, scenes: int, size: Size, ranges: Sequence[int]
) -> Trial:
    """Score the same shallow scenes at the far and the near end of each range.

    The scenes must be over half as wide as a range, or their mirrored padding would repeat in it.
    """
    rng, found = np.random.default_rng(0), collections.defaultdict(list)
    # A shift would bring the sky's reflections near too, which cannot happen.
    shots = [shot.grey() for shot in generated_shots(scenes, size, _SHALLOW, gloss=False)]
    for reach in ranges:
        settings = dataclasses.replace(estimator.settings, disparity_range=reach)
        resized, extra = StereoEstimator(**dataclasses.asdict(settings)), reach - min(RANGES)
        for shot, (end, shift) in itertools.product(shots, {'far': 0, 'near': extra}.items()):
            # Both views grow by `extra` columns, the right one `shift` fewer on its left.
            left = np.pad(shot.left, ((0, 0), (extra, 0)), 'symmetric')
            right = np.pad(shot.right, ((0, 0), (extra - shift, shift)), 'symmetric')
            truth = np.pad(shot.truth + shift, ((0, 0), (extra, 0)), constant_values=np.nan)
            result = alone(resized, *Shot(left, right, truth).record(rng))
            found[f'{reach}, {end} end'].append(_errors(result, truth))
    return _means(found)


def _play(estimator: StereoEstimator, pairs: Iterable[Pair]) -> Iterator[StereoResult]:
    estimator.reset()
    return itertools.starmap(estimator, pairs)


def _errors(result: StereoResult, truth: np.ndarray) -> Scores:
    """Score by bad-3, as D1's 5% would hide errors of 38 px at the end of the longest range."""
    scores = score(result, truth, 'bad-3')
    return {name: scores[name] for name in ('EPE', 'bad-3', 'kept', 'kept error')}


def _misleading(result: StereoResult, truth: np.ndarray) -> float:
    return percentage((result.valid & is_wrong(result.disparity, truth))[~np.isnan(truth)])


def _confirming(result: StereoResult, truth: np.ndarray) -> float:
    return percentage((result.valid & ~is_wrong(result.disparity, truth))[~np.isnan(truth)])


def _means(found: dict[str, list[Scores]]) -> Trial:
    return {name: mean_scores(scores) for name, scores in found.items()}
