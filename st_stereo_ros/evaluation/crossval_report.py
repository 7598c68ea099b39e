"""A cross-validation as one HTML page, with its pictures inside."""

import base64
import dataclasses
import io
from html import escape

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from st_stereo_ros.evaluation.comparison import Comparison
from st_stereo_ros.evaluation.crossval import Run, Study
from st_stereo_ros.evaluation.tables import Table
from st_stereo_ros.training.experiment import predict

_STYLE = (
    'body{font-family:sans-serif;max-width:75em;margin:auto;padding:1em}img{max-width:100%}'
    'td,th{padding:.2em .8em;text-align:left;border-bottom:1px solid #ccc}'
)
_ERRORS = 3 / 16, 3 * 16  # Pixels. The scale is centred on the 3-pixel limit.


def report(study: Study, comparison: Comparison) -> str:
    """Return the page. Models are run again, on the few samples that are drawn."""
    split = study.splits[0]
    recipe = {k: v for k, v in dataclasses.asdict(study.recipe).items() if k != 'model'}
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Cross-validation</title>',
        f'<style>{_STYLE}</style>',
        _tag('h1', f'Cross-validation on {study.data.title}'),
        _tag(
            'p',
            f'{len(study.splits)} folds of about {len(split.train)} training, '
            f'{len(split.validation)} validation and {len(split.test)} test samples. '
            f'Seeds: {len(study.seeds)}. Starting weights: {study.start}. The 3-pixel error '
            'counts pixels over 3 px off; D1 those also over 5% off. No p-value is corrected for '
            'the number of tests, and with under six folds none by fold can fall below 0.05.',
        ),
        _tag('p', ', '.join(f'{key}: {value}' for key, value in recipe.items())),
    ]
    for title, table in comparison.tables().items():
        page += [_tag('h2', title), _table(table)]
    for model in study.models:
        lacking = study.not_loaded(model)
        summary = _tag('summary', f'{len(lacking)} tensors were not in the starting weights')
        page += [_tag('h2', model), '<details>', summary, _tag('pre', '\n'.join(lacking))]
        page += ['</details>', _picture(_histograms(comparison, model), 'Histograms')]
        if model != comparison.baseline:
            gaps = (comparison.errors[m]['bad-3'][0] for m in (model, comparison.baseline))
            differences = np.subtract(*gaps)
            for rank, index in (('Best', differences.argmin()), ('Worst', differences.argmax())):
                title = (
                    f'{rank} sample against {comparison.baseline}, first seed: '
                    f'{comparison.names[index]}, {differences[index]:+.2f} points'
                )
                page += [
                    _tag('h3', title),
                    _picture(_maps(study, comparison, model, index), title),
                ]
    return '\n'.join([*page, '</html>'])


def _tag(name: str, text: str) -> str:
    return f'<{name}>{escape(text)}</{name}>'


def _table(table: Table) -> str:
    rows = [[_tag('th', key) for key in table[0]]]
    rows += [[_tag('td', cell) for cell in row.values()] for row in table]
    return '<table>' + ''.join(f'<tr>{"".join(row)}</tr>' for row in rows) + '</table>'


def _picture(figure: Figure, text: str) -> str:
    png = io.BytesIO()
    figure.savefig(png, format='png', dpi=90)
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(text)}" src="data:image/png;base64,{data}">'


def _histograms(comparison: Comparison, model: str) -> Figure:
    panels = [('3-pixel error, %', 'samples', comparison.errors[model]['bad-3'].mean(0))]
    if model != comparison.baseline:
        differences, label = comparison.differences(model), f'less that of {comparison.baseline}'
        panels += [
            (label, 'samples', differences),
            (label, 'folds', comparison.by_fold(differences)),
        ]
    figure = Figure((13, 2.8))
    figure.subplots_adjust(0.05, 0.2, 0.98, 0.95)
    for place, (label, counted, values) in enumerate(panels, 1):
        figure.add_subplot(1, 3, place, xlabel=label, ylabel=counted).hist(values, 20)
    return figure


def _maps(study: Study, comparison: Comparison, model: str, index: int) -> Figure:
    sample, names = study.data.read(comparison.names[index]), (model, comparison.baseline)
    truth, reach = sample.disparity[0], study.recipe.disparity_range
    runs = [Run(name, study.seeds[0], int(comparison.folds[index])) for name in names]
    estimates = [predict(study.load(run), sample, reach) for run in runs]
    errors = [np.abs(estimate - truth) for estimate in estimates]
    figure = Figure((13, 4 * (5.5 * truth.shape[0] / truth.shape[1] + 0.35)))
    figure.subplots_adjust(0.01, 0.01, 0.91, 0.96, 0.03)
    axes = figure.subplots(4, 2, subplot_kw={'xticks': [], 'yticks': [], 'facecolor': 'black'})
    linear = {'cmap': 'turbo', 'vmin': 0, 'vmax': np.nanmax(truth)}
    logarithmic = {'cmap': 'RdYlBu_r', 'norm': LogNorm(*_ERRORS)}

    def draw(place: tuple[int, int], title: str, values: np.ndarray, scale: dict) -> None:
        axes[place].set_title(title)
        drawn = axes[place].imshow(values, interpolation='nearest', **scale)
        if place in ((0, 1), (2, 1)):
            bar = axes[place].inset_axes((1.02, 0, 0.03, 1))
            figure.colorbar(drawn, bar, label='px', format='%g')

    draw((0, 0), 'left image', sample.left[0].transpose(1, 2, 0), {})
    draw((0, 1), 'true disparity', truth, linear)
    for i, name in enumerate(names):
        excess = errors[i] - errors[1 - i]
        draw((1, i), f'{name}: disparity', estimates[i], linear)
        draw((2, i), f'{name}: error', errors[i].clip(*_ERRORS), logarithmic)
        draw((3, i), f'where {name} is worse, and by how much', excess.clip(*_ERRORS), logarithmic)
    return figure
