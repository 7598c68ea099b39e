"""The trainer, on tiny crops."""

import dataclasses

import cv2
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from st_stereo_ros import weights
from st_stereo_ros.cli import main
from st_stereo_ros.errors import StereoError
from st_stereo_ros.training.kitti import KittiCrops
from st_stereo_ros.training.losses import UNKNOWN
from st_stereo_ros.training.recipe import Recipe, load_recipe
from st_stereo_ros.training.trainer import Trainer

CPU = torch.device('cpu')
TINY = Recipe('stereo', steps=4, batch=1, height=96, width=128, precision='fp32')


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ('objective', 'start'),
    [('stereo', None), ('flow', 'general'), ('fusion', 'general'), ('video', 'general')],
)
def test_resuming_is_exact_and_every_part_learns(tmp_path, objective, start):
    recipe = dataclasses.replace(TINY, objective=objective, steps=2 if objective == 'video' else 4)
    whole = Trainer(recipe, tmp_path / 'whole', CPU, start)
    before = {name: weight.clone() for name, weight in whole.model.named_parameters()}
    assert whole.run()
    assert not Trainer(recipe, tmp_path / 'parts', CPU, start).run(minutes=0)
    resumed = Trainer(recipe, tmp_path / 'parts', CPU)
    assert resumed.step == 1 and resumed.run()
    results = [weights.read(each.weights_path)[0] for each in (whole, resumed)]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    for name, weight in whole.model.named_parameters():
        assert torch.equal(weight, before[name]) != weight.requires_grad, name


def test_the_loss_falls_and_untrained_parts_never_run(tmp_path, capsys):
    (tmp_path / 'recipe.yaml').write_bytes(
        b'\xef\xbb\xbfobjective: stereo\r\nlearning_rate: 2e-2\r\n'
    )
    changes = ['steps=150', 'batch=2', 'height=64', 'width=192', 'precision=fp32', 'reuse=8']
    command = [
        'train',
        str(tmp_path / 'recipe.yaml'),
        '--output',
        str(tmp_path),
        '--set',
        *changes,
    ]
    assert main(command) == 0 and 'step 150 of 150' in capsys.readouterr().out
    losses = EventAccumulator(str(tmp_path / 'logs')).Reload().Scalars('loss/disparity')
    assert losses[-1].value < 0.75 * losses[0].value
    with pytest.raises(StereoError, match='no weights for: looks, pyramid, selector, tracker'):
        weights.load_model('sts-live', tmp_path / 'weights.safetensors')


@pytest.mark.parametrize('objective', ['stereo', 'fusion'])
def test_mixed_precision_gives_nearly_the_same_losses(tmp_path, objective):
    losses = []
    for precision in ('fp32', 'bf16'):
        recipe = dataclasses.replace(TINY, objective=objective, steps=1, precision=precision)
        Trainer(recipe, tmp_path / precision, CPU, 'general').run()
        events = EventAccumulator(str(tmp_path / precision / 'logs')).Reload()
        losses.append([events.Scalars(tag)[0].value for tag in events.Tags()['scalars']])
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], abs=0.1)


def test_kitti_training_reads_only_its_split_and_marks_the_licence(tmp_path):
    rng = np.random.default_rng(0)
    for name in ('image_2', 'image_3', 'disp_noc_0'):
        (tmp_path / 'training' / name).mkdir(parents=True)
    for scene, disparity in (('000001', 12), ('000002', 30)):
        left = rng.integers(0, 256, (120, 200), np.uint8)
        truth = (rng.random(left.shape) < 0.3) * np.uint16(256 * disparity)
        files = {'image_2': left, 'image_3': np.roll(left, -disparity, 1), 'disp_noc_0': truth}
        for name, image in files.items():
            cv2.imwrite(str(tmp_path / 'training' / name / f'{scene}_10.png'), image)
    (tmp_path / 'val.txt').write_text('000002\n')
    crops = KittiCrops(tmp_path, (96, 128))
    truths = np.stack([crops(rng)['disparity'] for _ in range(300)])
    assert set(np.unique(truths[truths < 90])) == {UNKNOWN, 12}  # Painted obstacles are nearer.
    recipe = dataclasses.replace(TINY, objective='kitti', steps=1)
    with pytest.raises(StereoError, match='needs --data'):
        Trainer(recipe, tmp_path / 'run', CPU, 'general')
    assert Trainer(recipe, tmp_path / 'run', CPU, 'general', tmp_path).run()
    record = weights.read(tmp_path / 'run' / 'weights.safetensors')[1]
    assert record['licence'] == 'CC BY-NC-SA 3.0' and 'KITTI' in record['stages'][-1]['data']


def test_a_run_never_overwrites_another(tmp_path):
    Trainer(TINY, tmp_path, CPU).run(minutes=0)
    with pytest.raises(StereoError, match=r'another recipe \(seed: 0\)'):
        Trainer(dataclasses.replace(TINY, seed=1), tmp_path, CPU)
    (tmp_path / 'checkpoint.pt').write_text('damaged')
    with pytest.raises(StereoError, match='not a readable checkpoint'):
        Trainer(TINY, tmp_path, CPU)
    (tmp_path / 'checkpoint.pt').unlink()
    with pytest.raises(StereoError, match='exists'):
        Trainer(TINY, tmp_path, CPU)
    with pytest.raises(StereoError, match='needs --start'):
        Trainer(dataclasses.replace(TINY, objective='fusion'), tmp_path / 'new', CPU)


def test_a_failed_save_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    Trainer(TINY, tmp_path, CPU).run(minutes=0)

    def full_disk(_, path):
        path.write_text('half')
        raise OSError('No space left on device')

    monkeypatch.setattr(torch, 'save', full_disk)
    with pytest.raises(OSError, match='No space'):
        Trainer(TINY, tmp_path, CPU).run()
    assert Trainer(TINY, tmp_path, CPU).step == 1 and not list(tmp_path.glob('.*'))


@pytest.mark.parametrize(
    ('text', 'reason'),
    [
        ('objective: stereo', 'lacks steps'),
        ('objective: stereo\nsteps: many', 'whole number'),
        ('objective: stereo\nsteps: 1\nsteps: 2', 'steps is given twice'),
        ('objective: stereo\nsteps: 1\nbatch: 0', 'above zero'),
        ('objective: stereo\nsteps: 1\nwidth: 100', 'multiples of 32'),
        ('objective: stereo\nstep: 1', 'unknown field'),
        ('steps: !!python/object/apply:os.getpid []', 'whole number'),
    ],
)
def test_bad_recipes_are_named(tmp_path, text, reason):
    (tmp_path / 'recipe.yaml').write_text(text)
    with pytest.raises(StereoError, match=reason):
        load_recipe(str(tmp_path / 'recipe.yaml'))
