"""The evaluation report as tables."""

import math
from collections.abc import Iterator
from typing import Any

from st_stereo_ros.evaluation.metrics import ratio

Table = list[dict[str, str]]
_OVER_TIME = ('EPE', 'D1', 'bad-1', 'bad-2', 'bad-3', 'TEPE', 'jitter')
_TRIALS = {
    'blind': 'Pixels that cannot be measured: percent valid and wrong',
    'passing': 'An object in its first frame, and its place in the first without it, in percent',
    'conditions': 'Hard conditions: EPE in pixels, the others in percent',
    'drift': 'The last frames of a run: EPE in pixels, the others in percent',
    'ranges': 'Disparity ranges: EPE in pixels, the others in percent',
}


def _cell(value: float, digits: int = 2) -> str:
    return '' if math.isnan(value) else f'{value:.{digits}f}'


def benchmark_tables(reports: list[dict[str, Any]]) -> dict[str, Table]:
    """Return the tables of `score_benchmark`'s results by title. Some may be empty."""
    makers = {
        'Accuracy': _accuracy,
        'History: EPE and TEPE in pixels, the others in percent': _history,
        'The first pair after a scene cut': _cut,
        'Kept % / error of kept %, by least confidence': _curve,
    }
    return {
        title: [{'Set': report['name']} | row for report in reports for row in make(report)]
        for title, make in makers.items()
    }


def safety_tables(report: dict[str, Any]) -> dict[str, Table]:
    """Return the tables of `safety_report`'s result by title."""
    return {
        title: [
            {'Set': name, 'Case': case} | {key: _cell(value) for key, value in scores.items()}
            for name, cases in report[trial].items()
            for case, scores in cases.items()
        ]
        for trial, title in _TRIALS.items()
    }


def _accuracy(report: dict[str, Any]) -> Iterator[dict[str, str]]:
    metric, means = report['metric'], report['mean']
    for method, mean in means.items():
        if metric in mean:
            yield {
                'Method': method,
                'Measure': metric,
                'Error %': _cell(mean[metric]),
                'Of SGBM': _cell(ratio(mean[metric], means['SGBM'][metric])),
                'EPE px': _cell(mean['EPE']),
                'Kept %': _cell(mean['kept'], 1),
                'Error of kept %': _cell(mean['kept error']),
                'Of dense': _cell(mean['kept error of dense']),
            }


def _history(report: dict[str, Any]) -> Iterator[dict[str, str]]:
    if ratios := report.get('history ratio'):
        for method, mean in (report['mean'] | {'history / single pair': ratios}).items():
            yield {'Method': method} | {k: _cell(mean.get(k, math.nan)) for k in _OVER_TIME}


def _cut(report: dict[str, Any]) -> Iterator[dict[str, str]]:
    if cut := report.get('cut'):
        errors = {f'{name.capitalize()} %': _cell(error) for name, error in cut['mean'].items()}
        yield {'Measure': report['metric'], **errors, 'Ratio': _cell(cut['ratio'])}


def _curve(report: dict[str, Any]) -> Iterator[dict[str, str]]:
    for method, points in report['curve'].items():
        if points:
            yield {'Method': method} | {
                f'{p["confidence"]:g}': f'{_cell(p["kept"], 0)} / {_cell(p["kept error"], 1)}'
                for p in points
            }
