"""Metrics, and the evaluate and bench commands."""

import json
import re
import sys

import cv2
import numpy as np
import pytest
from samples import write_kitti_raw

from st_stereo_ros.cli import main
from st_stereo_ros.data.images import read_image, read_pfm, write_image
from st_stereo_ros.evaluation.metrics import disparity_errors
from st_stereo_ros.evaluation.sgbm import fill_holes


def evaluate(capsys, *arguments):
    assert main(['evaluate', '--json', '--quality', 'fast', *map(str, arguments)]) == 0
    return {b['name']: b for b in json.loads(capsys.readouterr().out)['benchmarks']}


def test_metrics_by_hand():
    errors = disparity_errors(np.array([11.5, 14, 104, 0, 5]), np.array([10, 10, 100, np.nan, 5]))
    assert errors == {'EPE': 2.375, 'D1': 25, 'bad-1': 75, 'bad-2': 50, 'bad-3': 50}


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
    means = evaluate(capsys, tmp_path)['KITTI 2015']['mean']
    assert list(means) == ['SGBM', 'sts-live', 'sts-live, history']
    assert all(0 < scores['EPE'] < 1.5 for scores in means.values())


def test_sgbm_scores_are_reproduced_and_beaten(capsys, data):
    report = evaluate(capsys, data)
    for name, peer in (('KITTI 2015 (val.txt)', 11.2), ('Middlebury Q', 12.0), ('ETH3D', 8.7)):
        scores = {method: s[report[name]['metric']] for method, s in report[name]['mean'].items()}
        assert scores['SGBM'] == pytest.approx(peer, abs=0.06)
        assert scores['sts-live'] < 0.85 * peer
    clips = report['KITTI 2012']['mean']
    assert clips['sts-live, history']['D1'] < clips['sts-live']['D1'] < clips['SGBM']['D1']


def test_bench_prints_both_times_and_their_ratio(capsys):
    assert main(['bench', '--sizes', '380x150', '--repeats', '2']) == 0
    row = capsys.readouterr().out.splitlines()[-1]
    ours, peer, ratio = map(float, re.findall(r'\d+\.\d+', row))
    assert '380x150' in row and ratio == pytest.approx(ours / peer, rel=0.05, abs=0.01)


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
        (['bench', '--sizes', '9000x9000'], '16 megapixels'),
        (['bench', '--disparity-range', '5'], 'from 32 to 768'),
        (['train', 'nothing', '--output', 'unused'], 'general-1-stereo'),
    ],
)
def test_user_errors_are_one_line(capsys, arguments, reason):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line
