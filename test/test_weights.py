"""Weights load wholly, or not at all."""

import pytest
import safetensors.torch
import torch

from st_stereo_ros import StereoEstimator, weights
from st_stereo_ros.errors import StereoError
from st_stereo_ros.training.recipe import Recipe, load_recipe, shipped_recipes

SHIPPED = weights.locate('sts-live', 'general')


@pytest.mark.parametrize(
    ('model', 'name', 'chain', 'licence'),
    [
        ('sts-live', 'general', 'general', 'Apache-2.0'),
        ('sts-live', 'kitti', ('general', 'kitti'), 'CC BY-NC-SA 3.0'),
        ('leastereo', 'general', ('thesis-1', 'thesis-2'), 'Apache-2.0'),
        ('sts-lf2i', 'general', tuple(f'thesis-{n}' for n in range(1, 5)), 'Apache-2.0'),
        ('dain-live', 'general', 'interpolation', 'Apache-2.0'),
    ],
)
def test_the_shipped_weights_record_the_shipped_recipes(model, name, chain, licence):
    path = weights.locate(model, name)
    weights.load_model(model, name)
    _, record = weights.read(path)
    assert path.stat().st_size < 8e6 and record['licence'] == licence and record['scores']
    recipes = [load_recipe(recipe) for recipe in shipped_recipes() if recipe.startswith(chain)]
    assert [Recipe(**stage['recipe']) for stage in record['stages']] == recipes
    stopped = {2500: 2470, 1480: 1154}  # The model cards name these two stages.
    done = [stage['steps_done'] for stage in record['stages']]
    assert done == [stopped.get(recipe.steps, recipe.steps) for recipe in recipes]


def test_weights_without_deep_stages_serve_every_quality_as_fast(
    tmp_path, estimator, frames, caplog
):
    tensors, record = weights.read(SHIPPED)
    light = {name: tensor for name, tensor in tensors.items() if not name.startswith('deep_')}
    # These are the parts and the size of every file from before there were deep stages.
    assert sum(tensor.numel() for tensor in light.values()) == 317_748
    weights.write(tmp_path / 'w', light, record)
    older = StereoEstimator(weights=tmp_path / 'w', quality='accurate', device='cpu')
    assert older.settings.quality == 'fast' and 'not trained for accurate' in caplog.text
    estimator.reset()
    for frame in frames[:2]:
        found, expected = (each(frame.left, frame.right) for each in (older, estimator))
        assert abs(found.disparity - expected.disparity).mean() < 1e-4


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
