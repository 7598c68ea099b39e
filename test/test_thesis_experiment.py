"""The thesis's recipe, its data, and cross-validation."""

import dataclasses
import json
import re

import numpy as np
import pytest
import torch

from st_stereo_ros import weights
from st_stereo_ros.cli import main
from st_stereo_ros.data import images
from st_stereo_ros.data.scene_flow import Labelled, generated_video, open_labelled
from st_stereo_ros.errors import StereoError
from st_stereo_ros.training import experiment
from st_stereo_ros.training.recipe import load_recipe
from st_stereo_ros.training.splits import CropBatches, make_split
from st_stereo_ros.training.trainer import Trainer

CPU = torch.device('cpu')
CHANGES = {'height': '24', 'width': '48', 'steps': '3', 'epoch_steps': '1', 'validation': '1'}
CHANGES |= {'batch': '1', 'learning_rate': '0.0003', 'halvings': '1', 'scenes': '18'}
TINY = load_recipe('thesis-small', CHANGES | {'model': 'leastereo'})


@pytest.fixture
def kitti(tmp_path):
    """Four scenes of noise. Scene N has the disparity N + 2, and one more in its second frame."""
    root, rng = tmp_path / 'kitti' / 'training', np.random.default_rng(0)
    for scene in range(4):
        for time in (0, 1):
            shift, name = scene + 2 + time, f'{scene:06}_1{time}.png'
            wide = rng.integers(0, 256, (24, 48 + shift, 3), np.uint8)
            images.write_image(root / 'image_2' / name, wide[:, :48])
            images.write_image(root / 'image_3' / name, wide[:, shift:])
            truth = np.full((24, 48), float(shift))
            truth[:4] = np.nan
            images.write_kitti_disparity(root / f'disp_occ_{time}' / f'{scene:06}_10.png', truth)
    return root.parent


def test_the_shipped_recipe_halves_the_rate_after_the_thesis_s_epochs():
    recipe = load_recipe('thesis')
    steps = [epoch * 35 + offset for epoch in (30, 50, 300) for offset in (-1, 0)]
    assert [8 * recipe.rate_share(step) for step in (0, *steps)] == [8, 8, 4, 4, 2, 2, 1]
    with pytest.raises(StereoError, match='halvings must be epochs'):
        load_recipe('thesis', {'halvings': '30,50'})


def test_kitti_gives_both_frames_and_names_a_missing_one(kitti):
    left, right, truth = open_labelled(kitti).read('000001')
    assert (truth[0, 4:] == 3).all() and (truth[1, 4:] == 4).all() and np.isnan(truth[:, :4]).all()
    assert (left[0, ..., 3:] == right[0, ..., :-3]).all()
    assert (left[1, ..., 4:] == right[1, ..., :-4]).all()
    (kitti / 'training/image_3/000002_11.png').unlink()
    with pytest.raises(StereoError, match=r'000002_11\.png is missing'):
        open_labelled(kitti)


def test_flying_things_gives_the_frame_before(tmp_path):
    clip = 'TRAIN/A/0000'
    for frame in (6, 7, 8):
        for side in ('left', 'right'):
            image = np.full((4, 6, 3), frame + 10 * (side == 'right'), np.uint8)
            images.write_image(tmp_path / f'frames_cleanpass/{clip}/{side}/000{frame}.png', image)
        images.write_pfm(tmp_path / f'disparity/{clip}/left/000{frame}.pfm', np.full((4, 6), 9))
    change = tmp_path / f'disparity_change/{clip}/into_past/left/0007.pfm'
    images.write_pfm(change, np.full((4, 6), -2))
    data = open_labelled(tmp_path)
    found = [np.concatenate([x.reshape(2, -1)[:, 0] for x in data.read(n)]) for n in data.names]
    expected = [[6, 6, 16, 16, 9, 9], [7, 6, 17, 16, 9, 7], [8, 7, 18, 17, 9, np.nan]]
    np.testing.assert_array_equal(found, expected)


def test_a_real_flying_things_pair_matches_along_its_disparity(data):
    left, right, truth = open_labelled(data / 'flyingthings3d').read('TEST/A/0000/0006')
    rows, columns = np.indices(truth[0].shape)
    matched = right[0][:, rows, np.rint(columns - truth[0]).clip(0).astype(int)]
    errors = [np.abs(left[0].astype(int) - other).mean() for other in (matched, right[0])]
    assert errors[0] < 0.5 * errors[1]


def test_generated_video_repeats_and_moves():
    first, again = (generated_video(1, (24, 48), 24).read('000000') for _ in range(2))
    np.testing.assert_equal(first, again)
    assert first.left.shape == (2, 3, 24, 48) and (first.left[0] != first.left[1]).any()
    assert 0 < np.abs(np.diff(first.disparity, axis=0)).mean() < first.disparity.mean()


@pytest.mark.parametrize('seed', range(5))
def test_folds_test_each_sample_once_and_never_cut_a_clip(seed):
    rng = np.random.default_rng(seed)
    names = [f'{clip}/{i}' for clip in range(rng.integers(12, 40)) for i in range(1 + clip % 3)]
    folds = int(rng.integers(2, 7))
    splits = [make_split(Labelled('', None, names, None), 3, k, folds) for k in range(folds)]
    assert sorted(name for split in splits for name in split.test) == sorted(names)
    for split in splits:
        parts = split.train, split.validation, split.test
        clips = [clip for part in parts for clip in {name.split('/')[0] for name in part}]
        assert len(clips) == len(set(clips)) and sum(map(len, parts)) == len(names)


def test_two_hundred_scenes_split_as_in_the_thesis():
    data = generated_video(200, (24, 48), 24)
    splits = [make_split(data, 20, fold, 5) for fold in range(5)]
    assert {(len(s.train), len(s.validation), len(s.test)) for s in splits} == {(140, 20, 40)}
    assert len({name for split in splits for name in split.validation}) == 100
    with pytest.raises(StereoError, match='too few'):
        make_split(data, 160, 0, 5)


def test_the_loss_mixes_two_outputs_over_known_truth_in_range():
    class Flat:
        MULTIPLE = 24

        def estimate(self, left, *_):
            return torch.full((1, 3, *left.shape[2:]), 10.0), ()

    pairs = torch.zeros(1, 2, 3, 1, 4)
    truth = torch.tensor([[13, 13, np.nan, 30], [10.5, 0, 0, 0]]).view(1, 2, 1, 4)
    batch = {'left': pairs, 'right': pairs, 'disparity': truth, 'disparity_range': 24}
    losses = experiment.OBJECTIVES['thesis'].losses(Flat(), batch)
    assert losses == {'disparity': 0.75 * 2.5, 'other': 0.25 * 0.125}


@pytest.mark.parametrize('name', ['sts-efc', 'sts-lfgtf', 'sts-lf2', 'sts-live'])
def test_each_kind_of_model_is_given_the_second_pair(name, kitti):
    torch.manual_seed(0)
    batch = CropBatches(TINY, make_split(open_labelled(kitti), 1))[0]
    model = weights.load_model(name, 'general') if name == 'sts-live' else experiment.build(name)
    repeated = batch | {key: batch[key][:, [0, 0]] for key in ('left', 'right', 'disparity')}
    with torch.no_grad():
        found = [experiment.OBJECTIVES['thesis'].losses(model, b) for b in (batch, repeated)]
    assert 0 < abs(found[0]['disparity'] - found[1]['disparity']) < np.inf


def test_a_partial_start_names_what_it_lacks():
    fitting, _, lines = experiment.fitting_start(
        'sts-efc2', experiment.build('sts-efc2'), 'general'
    )
    assert 'matching.head.weight: [1, 32, 3, 3, 3] given, [2, 32, 3, 3, 3] needed' in lines
    assert 'feature.head.weight' in fitting and 'matching.head.weight' not in fitting
    with pytest.raises(StereoError, match='does not fit'):
        other = str(weights.locate('sts-live', 'general'))
        experiment.fitting_start('leastereo', experiment.build('leastereo'), other)


def test_the_best_weights_are_kept_across_an_exact_resume(tmp_path, kitti, monkeypatch):
    errors = iter([5, 3, 4] * 2)
    monkeypatch.setattr(experiment, 'mean_error', lambda *_: next(errors))
    whole = Trainer(TINY, tmp_path / 'whole', CPU, 'general', kitti)
    assert whole.run()
    for _ in range(2):
        second = Trainer(TINY, tmp_path / 'parts', CPU, 'general', kitti)
        assert not second.run(minutes=0)
    with pytest.raises(StereoError, match=r'another recipe \(split: 3 samples of KITTI'):
        Trainer(TINY, tmp_path / 'parts', CPU)
    resumed = Trainer(TINY, tmp_path / 'parts', CPU, data=kitti)
    assert resumed.run()
    torch.testing.assert_close(
        whole.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0
    )
    for each in (whole, resumed):
        tensors, record = weights.read(each.weights_path)
        torch.testing.assert_close(tensors, second.model.state_dict(), rtol=0, atol=0)
        assert record['stages'][-1]['best_validation'] == {'step': 2, 'bad-3': 3}
        assert record['licence'] == 'CC BY-NC-SA 3.0'


def test_a_checkpoint_without_the_newer_fields_resumes(tmp_path):
    recipe = load_recipe('general-1-stereo', {'batch': '1', 'height': '64', 'width': '128'})
    recipe = dataclasses.replace(recipe, workers=0)
    Trainer(recipe, tmp_path, CPU).run(minutes=0)
    saved = torch.load(tmp_path / 'checkpoint.pt')
    del saved['best'], saved['split'], saved['recipe']['optimiser'], saved['recipe']['halvings']
    torch.save(saved, tmp_path / 'checkpoint.pt')
    assert Trainer(recipe, tmp_path, CPU).step == 1


def test_wilcoxon_is_two_sided_and_takes_no_difference():
    pytest.importorskip('scipy')
    from st_stereo_ros.evaluation.comparison import wilcoxon

    assert wilcoxon(np.arange(1.0, 6)) == pytest.approx(2 / 32) and wilcoxon(np.zeros(5)) == 1


def test_crossval_is_shared_by_rank_and_reports_its_scores(tmp_path, kitti, monkeypatch, capsys):
    pytest.importorskip('scipy')
    pytest.importorskip('matplotlib')
    folder, start = tmp_path / 'study', tmp_path / '<script>.safetensors'
    start.symlink_to(weights.locate('leastereo', 'general'))
    command = ['crossval', 'thesis-small', f'--data={kitti}', f'--output={folder}', '--folds=2']
    command += ['--models', 'leastereo', 'sts-lfgtf', f'--start={start}', '--set']
    command += [f'{key}={value}' for key, value in (CHANGES | {'steps': 1}).items()]
    monkeypatch.setenv('WORLD_SIZE', '2')
    monkeypatch.setenv('RANK', '0')
    assert main(command) == 0 and '2 runs are left' in capsys.readouterr().out
    earlier = {path: path.stat().st_mtime_ns for path in folder.glob('*/*/scores.json')}
    assert {path.parent.name for path in earlier} == {'seed-0-fold-0'}
    monkeypatch.setenv('WORLD_SIZE', '1')
    assert main(command) == 0
    assert all(path.stat().st_mtime_ns == time for path, time in earlier.items())

    folds = [json.loads(path.read_text()) for path in folder.glob('leastereo/*/scores.json')]
    assert sorted(name for fold in folds for name in fold) == open_labelled(kitti).names
    assert all(s['bad-3'] == s['repeated bad-3'] for fold in folds for s in fold.values())
    page = (folder / 'report.html').read_text('utf-8')
    for measure in ('bad-3', 'D1', 'EPE'):
        means = [np.mean([each[measure] for each in fold.values()]) for fold in folds]
        assert f'<td>{np.mean(means):.2f} ± {np.std(means, ddof=1):.2f}</td>' in page
    assert len(re.findall('src="data:image/png', page)) == 4 and '<script>' not in page
    assert 'refiner.0.weight: absent' in page
    assert main([*command, 'batch=2']) == 1
    assert 'another study (batch: 1)' in capsys.readouterr().err
