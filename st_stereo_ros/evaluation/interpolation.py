"""Scores interpolated frames and disparity against withheld ones, beside a classical baseline."""

import dataclasses
import math
from typing import Any

import cv2
import numpy as np

from st_stereo_ros.data.images import read_image
from st_stereo_ros.data.triplets import Triplet, TripletSet
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import Scores, disparity_errors, mean_scores, percentage
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.settings import InterpolatorSettings
from st_stereo_ros.stream.interpolator import FrameInterpolator

_MODEL = 'dain-live'
_SAME_DEPTH = math.log(1.1)  # As MegaDepth's authors have it.
_ORDER_PAIRS = 20_000
_SSIM_WINDOW = 11
_MIN_SIDE = 32
_TABLES = {
    'Frames: PSNR in dB, IE in grey levels': {'PSNR': 2, 'SSIM': 4, 'IE': 2},
    'Disparity: EPE in pixels, the others in percent': {'kept': 1, 'EPE': 3, 'D1': 2},
    'Depth order: percent of point pairs wrong': {'SDR equal': 1, 'SDR unequal': 1, 'SDR': 1},
}


def image_errors(image: np.ndarray, truth: np.ndarray) -> Scores:
    """Return PSNR (at most 100 dB), SSIM and IE, the mean absolute error, of uint8 images."""
    x, y = image.astype(float), truth.astype(float)

    def local(values: np.ndarray) -> np.ndarray:
        rim = _SSIM_WINDOW // 2
        return cv2.GaussianBlur(values, (_SSIM_WINDOW,) * 2, 1.5)[rim:-rim, rim:-rim]

    a, b = local(x), local(y)
    means, spreads = a * a + b * b, local(x * x + y * y)
    light = (2 * a * b + 2.55**2) / (means + 2.55**2)
    structure = (2 * (local(x * y) - a * b) + 7.65**2) / (spreads - means + 7.65**2)
    return {
        'PSNR': -10 * math.log10(max(np.mean((x - y) ** 2) / 255**2, 1e-10)),
        'SSIM': float(np.mean(light * structure)),
        'IE': float(np.abs(x - y).mean()),
    }


def order_errors(nearness: np.ndarray, truth: np.ndarray) -> Scores:
    """Return SDR: the percentage of random point pairs whose depth order is not the true one.

    Both maps are inverse depth. Depths within 10% of each other count as equal.
    """
    known = np.flatnonzero(truth > 0)
    pairs = np.random.default_rng(0).choice(known, (2, _ORDER_PAIRS if len(known) else 0))
    ratios = np.log([np.divide(*each.ravel()[pairs]) for each in (nearness, truth)])
    said, true = np.sign(ratios) * (np.abs(ratios) > _SAME_DEPTH)
    wrong = said != true
    return {
        'SDR equal': percentage(wrong[true == 0]),
        'SDR unequal': percentage(wrong[true != 0]),
        'SDR': percentage(wrong),
    }


def dis_middle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the baseline's frame: DIS flow both ways, a bicubic warp, and the mean."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    a, b, none = to_grey(first), to_grey(second), np.empty(0)
    flow = (dis.calc(b, a, none) - dis.calc(a, b, none)) / 4
    grid = np.indices(a.shape, np.float32)[::-1].transpose(1, 2, 0)
    early, late = (
        cv2.remap(image, grid + step, none, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for image, step in ((first, flow), (second, -flow))
    )
    return cv2.addWeighted(early, 0.5, late, 0.5, 0)


def interpolation_report(
    sets: list[TripletSet], settings: InterpolatorSettings, ablations: bool
) -> dict[str, Any]:
    """Return each method's scores on every triplet, and their means over each set."""
    model = FrameInterpolator(**dataclasses.asdict(settings))
    models, chosen = {_MODEL: model}, dataclasses.asdict(model.settings)
    if ablations:
        models['hard projection'] = FrameInterpolator(**chosen, hard=True)
        models['bilinear warping'] = FrameInterpolator(**chosen, adaptive=False)
    reports = []
    for name, triplets in sets:
        scenes = {triplet.name: _score(triplet, models) for triplet in triplets}
        methods = next(iter(scenes.values()))
        mean = {m: mean_scores(scene[m] for scene in scenes.values()) for m in methods}
        reports.append({'name': name, 'mean': mean, 'scenes': scenes})
    return {'model': str(model), 'benchmarks': reports}


def _score(triplet: Triplet, models: dict[str, FrameInterpolator]) -> dict[str, Scores]:
    first, truth, second = map(read_image, triplet.images)
    if not first.shape == truth.shape == second.shape or min(truth.shape[:2]) < _MIN_SIDE:
        raise StereoError(
            f'{triplet.images[1]} and its neighbours must be of one shape, and {_MIN_SIDE} px or '
            'more on each side'
        )
    scores = {'DIS': image_errors(dis_middle(first, second), truth)}
    intervals = {name: model.prepare(first, second) for name, model in models.items()}
    scores |= {name: image_errors(each(0.5).image, truth) for name, each in intervals.items()}
    if triplet.disparities:
        before, middle, after = (np.asarray(read()) for read in triplet.disparities)
        scores[_MODEL] |= order_errors(intervals[_MODEL].nearness, before)
        image, disparity = models[_MODEL].prepare(first, second, disparity=(before, after))(0.5)
        scores['measured depth'] = image_errors(image, truth)
        kept = np.isfinite(np.asarray(disparity))
        for name, values, where in (
            ('measured depth', np.asarray(disparity), kept),
            ('holding the last, same pixels', before, kept & np.isfinite(before)),
            ('holding the last', before, np.isfinite(before)),
        ):
            share = {'kept': percentage(where[np.isfinite(middle)])}
            errors = disparity_errors(values[where], middle[where])
            scores[name] = scores.get(name, {}) | share | errors
    return scores


def interpolation_tables(report: dict[str, Any]) -> dict[str, list[dict[str, str]]]:
    """Return the tables of `interpolation_report`'s result by title. Some may be empty."""
    return {
        title: [
            {'Set': each['name'], 'Method': method}
            | {name: f'{mean[name]:.{digits}f}' for name, digits in columns.items()}
            for each in report['benchmarks']
            for method, mean in each['mean'].items()
            if columns.keys() <= mean.keys()
        ]
        for title, columns in _TABLES.items()
    }
