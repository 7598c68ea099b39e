"""Metrics, and the evaluate command."""

import dataclasses
import json
import re
import sys

import cv2
import numpy as np
import pytest
from samples import write_kitti_raw

from st_stereo_ros.cli import main
from st_stereo_ros.data.benchmarks import find_benchmarks
from st_stereo_ros.data.images import read_image, read_pfm, write_image
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation import hazards, safety
from st_stereo_ros.evaluation.accuracy import score_benchmark
from st_stereo_ros.evaluation.maps import draw_errors
from st_stereo_ros.evaluation.metrics import (
    confidence_curve,
    disparity_errors,
    jitter,
    mean_scores,
    score,
    temporal_error,
)
from st_stereo_ros.evaluation.sgbm import fill_holes
from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.settings import EstimatorSettings
from st_stereo_ros.stream.estimator import StereoResult


def evaluate(capsys, *arguments):
    assert main(['evaluate', '--json', '--quality', 'fast', *map(str, arguments)]) == 0
    return {b['name']: b for b in json.loads(capsys.readouterr().out)['benchmarks']}


def test_metrics_by_hand():
    errors = disparity_errors(np.array([11.5, 14, 104, 0, 5]), np.array([10, 10, 100, np.nan, 5]))
    assert errors == {'EPE': 2.375, 'D1': 25, 'bad-1': 75, 'bad-2': 50, 'bad-3': 50}


def test_kept_share_and_its_curve_by_hand():
    truth, confidence = np.array([10, 10, 10, 10, np.nan]), np.array([0.85, 0.97, 0.4, 0.1, 1])
    result = StereoResult(np.array([20.0, 10, 10, 20, 0]), confidence, confidence > 0.3)
    scores = score(result, truth, 'D1')
    assert [scores[k] for k in ('D1', 'kept', 'kept error')] == pytest.approx([50, 75, 100 / 3])
    curve = {p.pop('confidence'): [*p.values()] for p in confidence_curve(result, truth, 'D1')}
    assert [curve[least] for least in (0, 0.8, 0.9)] == [[100, 50], [50, 50], [25, 0]]
    assert mean_scores([{'a': 1, 'b': np.nan}, {'a': 2, 'b': 4}, {}]) == {'a': 1.5, 'b': 4}


def test_temporal_error_follows_the_flow():
    before, now = np.array([[1.0, 2, 3, 4]]), np.array([[9.0, 1, -1, 9]])
    flow = np.array([[[1, 0], [0.8, 0], [np.nan, np.nan], [1, 0]]])  # The last leaves the view.
    assert temporal_error(before, now, flow) == (0 + 3) / 2


def test_jitter_by_hand():
    rig, forward = StereoRig(100, 100, 4, 3, 0.5), np.eye(4)
    before, now = np.full((9, 9), 5.0), np.full((9, 9), 10.0)  # A wall at 10 m, then at 5 m.
    forward[2, 3] = -5
    assert jitter(before, now, forward, rig) == 0
    assert jitter(before, now, np.eye(4), rig) == 100
    now[:4] = 0  # Above the principal point.
    now[5, 4], now[7, 4] = 11.1, 10.9  # Two of the ten places that pixels land on.
    assert jitter(before, now, forward, rig) == 10


def write_tartanair(folder, frames=3):
    """A wall at 4 m. The camera is yawed by 90 degrees, and moves right by 2 px a frame."""
    for name in ('depth', 'flow'):
        (folder / f'{name}_lcam_front').mkdir(parents=True)
    depth = np.full((640, 640, 1), 4, '<f4').view(np.uint8)
    flow = np.full((640, 640, 3), (2**15 - 128, 2**15, 0), np.uint16)
    flow[:, :2, 2] = 100
    for n in range(frames):
        for side in 'lr':
            image = np.full((640, 640, 3), n, np.uint8)
            write_image(folder / f'image_{side}cam_front/{n:06}_{side}cam_front.png', image)
        cv2.imwrite(str(folder / f'depth_lcam_front/{n:06}_lcam_front_depth.png'), depth)
        cv2.imwrite(str(folder / f'flow_lcam_front/{n:06}_{n + 1:06}_flow.png'), flow)
    poses = [(-0.025 * n, 0, 0, 0, 0, 0.5**0.5, 0.5**0.5) for n in range(9)]
    np.savetxt(folder / 'pose_lcam_front.txt', poses)


@pytest.mark.parametrize('place', ['P000', 'Data_easy/P000', 'v2/Town/Data_hard/P001'])
def test_tartanair_is_read_at_any_level_of_its_download(tmp_path, place):
    write_tartanair(tmp_path / place)
    ((clip,),) = (b.cases for b in find_benchmarks(tmp_path, frames=2))
    assert (clip.name, len(clip.pairs)) == (place, 2)
    assert (clip.truth() == 20).all()
    assert np.isnan(clip.flow(1)[:, :2]).all() and (clip.flow(1)[:, 2:] == (-2, 0)).all()
    np.testing.assert_allclose(clip.motion(1)[:3], np.c_[np.eye(3), [-0.025, 0, 0]], atol=1e-9)
    assert len(find_benchmarks(tmp_path / place)[0].cases[0].pairs) == 3
    (tmp_path / place / 'pose_lcam_front.txt').write_text('0 0 0 0 0 0 1\n0 0 nan 0 0 0 1\n')
    with pytest.raises(StereoError, match='7 numbers on line 2'):
        find_benchmarks(tmp_path)


class Counting:
    """Answers 20 px, and 2 px more for each pair since its reset."""

    settings = EstimatorSettings(disparity_range=32)

    def reset(self):
        self.disparity = 18

    def __call__(self, left, right):
        self.disparity += 2
        ones = np.ones(left.shape[:2], np.float32)
        return StereoResult(ones * self.disparity, ones, ones > 0)


def test_a_clip_is_scored_alone_with_history_and_after_a_cut(tmp_path):
    write_tartanair(tmp_path)
    (benchmark,) = find_benchmarks(tmp_path)
    report = score_benchmark(dataclasses.replace(benchmark, metric='bad-1'), Counting())
    for method, expected in (('sts-live', [0, 0, 0, 0]), ('sts-live, history', [3, 50, 2, 100])):
        assert [report['mean'][method][k] for k in ('EPE', 'D1', 'TEPE', 'jitter')] == expected
    assert report['cut']['mean'] == {'single pair': 0, 'after a cut': 100}


def test_jitter_on_a_kitti_odometry_layout(tmp_path, capsys, drive, frames):
    sequence = tmp_path / 'dataset/sequences/03'
    for number, frame in enumerate(frames[:4], 2):
        write_image(sequence / f'image_0/{number:06}.png', frame.left)
        write_image(sequence / f'image_1/{number:06}.png', frame.right)
    np.savetxt(sequence / 'calib.txt', np.reshape(drive.rig.projections(), (2, 12)))
    (tmp_path / 'dataset/poses').mkdir()
    jitters = []
    for direction in (1, -1):
        poses = [drive._scene.camera.pose(direction * time)[:3].ravel() for time in range(-2, 9)]
        np.savetxt(tmp_path / 'dataset/poses/03.txt', poses)
        (clip,) = find_benchmarks(tmp_path)[0].cases
        assert clip.rig == drive.rig and clip.poses[0, 2, 3] == 0
        assert clip.motion(1)[2, 3] == pytest.approx(-0.5 * direction, abs=0.01)
        report = evaluate(capsys, tmp_path, '--frames', 3)['KITTI odometry']
        single, fused = (report['mean'][m]['jitter'] for m in ('sts-live', 'sts-live, history'))
        assert report['history ratio']['jitter'] == pytest.approx(fused / single)
        jitters.append(single)
    assert 0 < jitters[0] < 0.75 * jitters[1]  # The true motion explains the frames best.


def test_real_tartanair_depth_flow_and_poses_agree(data):
    (clip,) = find_benchmarks(data / 'tartanair_v2')[0].cases
    before, now = clip.truth(0), clip.truth(1)
    assert jitter(before, now, clip.motion(1), clip.rig) < 1
    assert temporal_error(before, now, clip.flow(1)) < temporal_error(before, now, -clip.flow(1))
    assert jitter(before, now, np.linalg.inv(clip.motion(1)), clip.rig) > 10


def test_only_valid_and_wrong_pixels_are_drawn_red():
    disparity, valid = np.array([[9, 9, 1, 1, 9]], np.float32), np.array([[1, 0, 1, 0, 1]]) > 0
    result, truth = StereoResult(disparity, disparity, valid), np.array([[1, 1, 1, 1, np.nan]])
    row = draw_errors(np.zeros((1, 5), np.uint8), {'a': result}, truth, 'D1')[-1]
    assert (row == (255, 0, 0)).all(1).tolist() == [True, False, False, False, False]


def wall(disparity=8, size=(48, 400)):
    left = np.random.default_rng(0).uniform(0, 255, size).astype(np.float32)
    return hazards.Shot(left, np.roll(left, -disparity, 1), np.full(size, disparity, np.float32))


@pytest.mark.parametrize('seed', range(6))
def test_a_pasted_object_has_the_disparity_that_its_truth_says(seed):
    rng = np.random.default_rng(seed)
    width, surface = rng.choice([*hazards.WIDTHS]), ('textured', 'plain', 'striped')[seed % 3]
    disparity, scene = int(rng.integers(20, 420)), wall()
    shot = hazards.with_object(scene, width, disparity, surface)
    np.testing.assert_array_equal(shot.truth == disparity, shot.left != scene.left)
    rows, columns = np.nonzero((shot.truth == disparity) & (np.arange(400) >= disparity))
    np.testing.assert_array_equal(shot.left[rows, columns], shot.right[rows, columns - disparity])
    assert np.count_nonzero(shot.right != scene.right) == len(rows)


def test_projected_dots_lie_on_the_surface():
    flat = hazards.Shot(*np.zeros((2, 48, 400), np.float32), wall().truth)
    dotted = dict(hazards.conditions(flat))['infrared dots']
    assert dotted.left.std() > 10
    np.testing.assert_allclose(dotted.left[:, 20:-10], dotted.right[:, 12:-18], atol=1e-3)


def test_a_model_that_always_answers_fails_every_blind_view():
    trial = safety.try_blind_views(Counting(), [wall()])
    assert len(trial) > 15 and {v for scores in trial.values() for v in scores.values()} == {100}


def test_a_model_that_repeats_itself_is_caught_missing_objects_and_leaving_ghosts():
    class Late(Counting):
        """Is right about a first pair, and afterwards always about the one before."""

        def reset(self):
            self.before = None

        def __call__(self, left, right):
            now = np.where(np.abs(left - wall().left) > 6, 22, 8).astype(np.float32)
            answer, self.before = now if self.before is None else self.before, now
            return StereoResult(answer, answer, answer > 0)

    trial = safety.try_passing_objects(Late(), [wall()])
    single, late = trial['narrow, single pair'], trial['narrow, history']
    assert single['seen'] > 90 and single['ghost'] == 0 and single['valid and wrong after'] == 0
    assert late['seen'] == 0 and late['valid and wrong'] == 100 and late['ghost'] > 90


def test_a_model_that_drifts_is_caught():
    trial = safety.try_drift(Counting(), 20, (64, 32))
    for motion in ('still', 'moving', 'dropping'):  # The short run starts five frames later.
        drift = trial[f'{motion}, long run']['EPE'] - trial[f'{motion}, short run']['EPE']
        assert drift == pytest.approx(5 * 2, abs=1e-3)


def test_the_safety_report_needs_no_data_and_takes_real_pairs_too(tmp_path, capsys, monkeypatch):
    def counting(**_):
        made = Counting()
        made.reset()
        return made

    for place in ('st_stereo_ros', 'st_stereo_ros.evaluation.safety'):
        monkeypatch.setattr(f'{place}.StereoEstimator', counting)
    monkeypatch.setattr(safety, 'SIZE', (96, 48))
    monkeypatch.setattr(safety, 'DRIFT_SIZE', (64, 32))
    arguments = ['evaluate', '--safety', '--safety-scenes', '1', '--drift-frames', '2']
    assert main(arguments) == 0
    printed = capsys.readouterr().out
    assert re.search(r'left lens capped +(\| 100.00 +){3}', printed) and '768, near' in printed
    write_tartanair(tmp_path, frames=2)
    assert main([*arguments, '--json', str(tmp_path)]) == 0
    night = json.loads(capsys.readouterr().out)['safety']['conditions']['TartanAir']['night']
    assert night == {'EPE': 0, 'bad-3': 0, 'kept': 100, 'kept error': 0}


def test_holes_take_the_farther_neighbour():
    filled = fill_holes(np.array([[-1, 5, -1, -1, 2, -1], [-1] * 6], np.float32))
    assert filled.tolist() == [[5, 5, 2, 2, 2, 2], [0] * 6]


@pytest.mark.parametrize(('scale', 'kind'), [(b'-0.003922', '<f4'), (b'1.0 ', '>f4')])
def test_only_the_sign_of_a_pfm_scale_counts(tmp_path, scale, kind):
    values = np.array([[3, np.inf], [1, 2]], kind)
    (tmp_path / 'a.pfm').write_bytes(b'Pf \n2 2 \n' + scale + b'\n' + values.tobytes())
    np.testing.assert_array_equal(read_pfm(tmp_path / 'a.pfm'), [[1, 2], [3, np.nan]])


def test_evaluate_on_a_kitti_layout(tmp_path, capsys, drive, frames):
    folder = tmp_path / 'training'
    for number, frame in zip((8, 9, 10), frames, strict=False):
        write_image(folder / f'image_2/000004_{number:02}.png', frame.left)
        write_image(folder / f'image_3/000004_{number:02}.png', frame.right)
    (folder / 'disp_noc_0').mkdir()
    truth = (np.nan_to_num(drive.truth(2)) * 256).astype(np.uint16)
    cv2.imwrite(str(folder / 'disp_noc_0/000004_10.png'), truth)
    picture, arguments = tmp_path / 'maps/kitti-2015/000004.png', ['--maps', tmp_path / 'maps']
    picture.parent.mkdir(parents=True)
    picture.write_text('mine')
    assert main(['evaluate', *map(str, [tmp_path, *arguments])]) == 1
    assert '--overwrite' in capsys.readouterr().err and picture.read_text() == 'mine'
    report = evaluate(capsys, tmp_path, *arguments, '--overwrite')['KITTI 2015']
    np.testing.assert_array_equal(read_image(picture)[20:170, 380:], frames[2].left)
    means, dense = report['mean'], report['mean']['sts-live']['D1']
    assert report['cut']['mean']['single pair'] == dense
    assert report['curve']['sts-live'][0] == {'confidence': 0, 'kept': 100, 'kept error': dense}
    assert main(['evaluate', '--quality', 'fast', '--no-cuts', str(tmp_path)]) == 0
    assert re.search(rf'sts-live +\| D1 +\| {dense:.2f} ', capsys.readouterr().out)
    assert list(means) == ['SGBM', 'sts-live', 'sts-live, history']
    peer, *ours = (scores['EPE'] for scores in means.values())
    assert 0 < peer < 3 and all(0 < error < 1 for error in ours)


def test_sgbm_scores_are_reproduced_and_beaten(capsys, data):
    folders = 'kitti2015', 'kitti2012', 'middlebury', 'eth3d'
    report = evaluate(capsys, '--no-cuts', *(data / name for name in folders))
    for name, peer in (('KITTI 2015 (val.txt)', 11.2), ('Middlebury Q', 12.0), ('ETH3D', 8.7)):
        scores = {method: s[report[name]['metric']] for method, s in report[name]['mean'].items()}
        assert scores['SGBM'] == pytest.approx(peer, abs=0.06)
        assert scores['sts-live'] < 0.7 * peer
    clips = report['KITTI 2012']['mean']
    assert clips['sts-live, history']['D1'] < 1.03 * clips['sts-live']['D1'] < clips['SGBM']['D1']
    street = report['KITTI 2015 (val.txt)']['mean']['sts-live']
    assert street['kept'] >= 88 and street['kept error of dense'] <= 0.4


def test_the_demo_runs_without_ros(tmp_path, capsys, monkeypatch, drive, frames):
    monkeypatch.setitem(sys.modules, 'rclpy', None)
    source, picture = write_kitti_raw(tmp_path, frames[:3], drive.rig), tmp_path / 'out.png'
    assert main(['demo', '--source', str(source), '--output', str(picture)]) == 0
    assert '3 answered of 3' in capsys.readouterr().out
    np.testing.assert_array_equal(read_image(picture)[:150, :380], frames[2].left)


@pytest.mark.parametrize(
    ('arguments', 'reason'),
    [
        (['evaluate', '/no/such/folder'], 'is not a folder'),
        (['evaluate', '.', '--frames', '1'], 'at least 2'),
        (['evaluate'], 'name a folder'),
        (['evaluate', '--safety', '--drift-frames', '0'], 'at least 1'),
        (['bench', '--sizes', '9000x9000'], '16 megapixels'),
        (['bench', '--disparity-range', '5'], 'from 32 to 768'),
        (['train', 'nothing', '--output', 'unused'], 'general-1-stereo'),
    ],
)
def test_user_errors_are_one_line(capsys, arguments, reason):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line
