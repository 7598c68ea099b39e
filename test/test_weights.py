"""Weights load wholly, or not at all."""

import pytest
import safetensors.torch
import torch

from st_stereo_ros import weights
from st_stereo_ros.errors import StereoError
from st_stereo_ros.training.recipe import Recipe, load_recipe, shipped_recipes

SHIPPED = weights.locate('sts-live', 'general')


def test_the_shipped_weights_record_the_shipped_recipes():
    _, record = weights.read(SHIPPED)
    assert SHIPPED.stat().st_size < 8e6 and record['licence'] == 'Apache-2.0'
    recipes = [load_recipe(name) for name in shipped_recipes() if name.startswith('general')]
    assert [Recipe(**stage['recipe']) for stage in record['stages']] == recipes
    assert [stage['steps_done'] for stage in record['stages']] == [r.steps for r in recipes]


@pytest.mark.parametrize(
    ('spoil', 'reason'),
    [
        (lambda tensors, _: tensors.pop('selector.head.bias'), 'no weights for: selector'),
        (lambda tensors, _: tensors.update(extra=torch.zeros(1)), 'extra'),
        (
            lambda tensors, _: tensors.update({'selector.head.bias': torch.zeros(9)}),
            'size mismatch',
        ),
        (lambda tensors, _: tensors['selector.head.bias'].fill_(torch.nan), 'not finite'),
        (lambda _, record: record.update(model='dain'), 'for dain, not sts-live'),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, spoil, reason):
    tensors, record = weights.read(SHIPPED)
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    spoil(tensors, record)
    weights.write(tmp_path / 'w', tensors, record)
    with pytest.raises(StereoError, match=reason):
        weights.load_model('sts-live', tmp_path / 'w')


def test_foreign_truncated_and_future_files_are_refused(tmp_path, monkeypatch):
    torch.save({}, tmp_path / 'pickle')
    safetensors.torch.save_file({'a': torch.zeros(1)}, tmp_path / 'foreign')
    (tmp_path / 'cut').write_bytes(SHIPPED.read_bytes()[:-100])
    for name in ('pickle', 'foreign', 'cut'):
        with pytest.raises(StereoError, match='not a whole st_stereo_ros weights file'):
            weights.load_model('sts-live', tmp_path / name)
    monkeypatch.setattr(weights, 'FORMAT_VERSION', 0)
    with pytest.raises(StereoError, match='format version 1'):
        weights.load_model('sts-live', 'general')
