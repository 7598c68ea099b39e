"""`st-stereo adapt`: labels, samples, the verdict and whole runs."""

import itertools
import weakref

import numpy as np
import pytest
import torch

from st_stereo_ros import weights
from st_stereo_ros.cli import main
from st_stereo_ros.data.images import write_image
from st_stereo_ros.data.recording import UNCALIBRATED, Source, StereoFrame
from st_stereo_ros.data.sources import open_source
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import disparity_errors
from st_stereo_ros.offline import adapt, verdict
from st_stereo_ros.offline.destination import Destination
from st_stereo_ros.offline.lessons import spread
from st_stereo_ros.runtime.plain import PlainRuntime
from st_stereo_ros.settings import PipelineSettings
from st_stereo_ros.stream.estimator import StereoResult
from st_stereo_ros.training import adaptation, lessons


@pytest.fixture(scope='module')
def folders(tmp_path_factory, frames):
    made = tuple(tmp_path_factory.mktemp(side) for side in ('left', 'right'))
    for index, frame in enumerate(frames[:5]):
        write_image(made[0] / f'{index}.png', frame.left)
        write_image(made[1] / f'{index}.png', frame.right)
    return made


def run(folders, output, ticks, start='general'):
    """Adapt by a clock that ticks once each time it is read, which is about once a step."""
    reports, clock = [], itertools.count()
    settings = PipelineSettings(weights=str(start), device='cpu')
    job = adapt.Adaptation(settings, ticks, lambda *x: reports.extend(x), clock=clock.__next__)
    job([open_source(folders)], Destination(output, is_file=True))
    assert next(clock) <= ticks + 3
    return reports


def test_adapting_mends_weights_and_keeps_the_rest(folders, frames, drive, tmp_path):
    tensors, record = weights.read(weights.locate('sts-live', 'general'))
    tensors['refiner.head.bias'][:4] += 2.5  # As if this camera misled `fast`.
    start, output = tmp_path / 'start.safetensors', tmp_path / 'new/mine.safetensors'
    weights.write(start, tensors, record | {'licence': 'CC BY-NC-SA 3.0'})
    before, after = run(folders, output, 50, start)
    assert after['wrong'] < 0.8 * before['wrong']
    adapted, noted = weights.read(output)
    assert noted['licence'] == 'CC BY-NC-SA 3.0'
    assert noted['stages'][:-1] == record['stages']
    assert noted['stages'][-1]['held_back'] == {'pairs': 1, 'before': before, 'after': after}
    changed = {name.split('.')[0] for name in tensors if not tensors[name].equal(adapted[name])}
    assert changed == set(adaptation.PARTS)

    def errors(path, played):
        runtime = PlainRuntime(
            weights.load_model('sts-live', path), torch.device('cpu'), 96, False
        )
        disparity = [runtime(frame.left, frame.right)[0] for frame in played][-1]
        return disparity_errors(disparity, drive.truth(7))['EPE']

    alone = errors(output, frames[7:])
    assert alone < 0.9 * errors(start, frames[7:])
    assert errors(output, frames[5:]) < 1.05 * alone


def test_weights_that_training_ruined_are_refused(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptation, '_RATE', 5.0)
    with pytest.raises(StereoError, match='nothing was written: "wrong" went from'):
        run(folders, tmp_path / 'mine.safetensors', 14)
    assert not any(tmp_path.iterdir())


def test_mistakes_get_one_line_and_lose_nothing(folders, tmp_path, capsys):
    taken = tmp_path / 'taken.safetensors'
    taken.write_text('mine')
    fresh = ['-o', tmp_path / 'fresh.safetensors', '--device', 'cpu']
    for arguments, cause in [
        ([*folders, '-o', taken], '--overwrite'),
        ([*folders, '-o', taken, '--overwrite', '--weights', taken], 'share its place'),
        ([*folders, *fresh, '--minutes', 'nan'], 'above zero'),
        ([*folders, *fresh, '--rectify'], 'calibration'),
        ([*(folder / '0.png' for folder in folders), *fresh], 'at least 4 pairs'),
        ([*folders[::-1], *fresh], 'swapped'),
    ]:
        assert main(['adapt', *map(str, arguments)]) == 1
        assert cause in capsys.readouterr().err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [taken]
    assert taken.read_text() == 'mine'


class Long(Source):
    """A recording that is cut short, and counts how many of its frames are in memory."""

    def __init__(self, count):
        self.count, self.alive, self.most = count, weakref.WeakValueDictionary(), 0

    def __iter__(self):
        image = np.zeros((4, 4), np.uint8)
        for index in range(self.count):
            self.alive[index] = frame = StereoFrame(index, image, image, UNCALIBRATED)
            self.most = max(self.most, len(self.alive))
            yield frame
        raise StereoError('cut short')


@pytest.mark.parametrize('count', [5, 129, 1000, 7001])
def test_any_length_is_sampled_evenly_in_flat_memory(count):
    source = Long(count)
    kept, fault = spread(source, 1, lambda: False)
    (stride,) = set(np.diff([frame.stamp for frame in kept]))
    assert kept[-1].stamp + stride >= count
    assert min(count, 64) <= len(kept) <= source.most <= 130
    assert fault == 'cut short'
    assert len(spread(source, 1, lambda: True)[0]) == 4


def test_a_label_that_the_other_view_sees_through_loses_trust():
    wall = np.full((8, 64), 4, np.float32)
    ghost = wall.copy()
    ghost[:, 30:40] = 20
    results = (StereoResult(d, np.ones_like(d), d > 0) for d in (ghost, wall + 1))
    lesson = lessons.cross_check(np.zeros((2, 8, 64), np.uint8), *results)
    assert np.array_equal(lesson.sure, ghost == 4)
    assert np.allclose(lesson.disparity[0, :, 4:30], 4.5)


def test_crops_match_their_labels_and_doubt_in_proportion(monkeypatch):
    monkeypatch.setattr(lessons, 'record_pair', lambda *_: None)
    ramp = np.tile(np.arange(240, dtype=np.uint8), (140, 1))
    views = np.stack([ramp, ramp + 12])
    lesson = lessons.Lesson(views, np.full(views.shape, 12.0), np.full(views.shape, 0.6))
    rng = np.random.default_rng(0)
    samples = list(filter(None, (lessons.crop([lesson], (96, 160), rng) for _ in range(30))))
    assert len(samples) > 8
    for sample in samples:
        left, right, truth = (sample[name][0] for name in ('left', 'right', 'disparity'))
        known = (truth > 0) & (truth < 100)
        shift = np.full_like(truth, np.median(truth[known]))
        assert np.nanmean(np.abs(lessons.at_matches(right, shift) - left)) < 0.5
        assert known.mean() == pytest.approx(0.6, abs=0.02)
        assert 8 * (truth > 100).mean() == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize(
    ('name', 'value'),
    [('wrong', 5), ('wrong', np.nan), ('valid and doubted', 6), ('valid and right', 4)],
)
def test_each_kind_of_harm_is_an_objection(name, value):
    before = dict.fromkeys([*verdict._ALLOWED_RISE, 'valid and right'], 5.0)
    better = before | {'wrong': 4.0}
    assert not verdict.objections(before, better)
    (objection,) = verdict.objections(before, better | {name: value})
    assert objection.startswith(f'"{name}"')
