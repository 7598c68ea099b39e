"""`st-stereo bench` must report every path. How fast they are is no test's business."""

import subprocess
import sys

import pytest

from st_stereo_ros.cli import main
from st_stereo_ros.evaluation import speed


def tables(text):
    found = []
    for block in (block for block in text.split('\n\n') if block.startswith('|')):
        lines = [line for line in block.splitlines() if line.startswith('|')]
        keys, _, *rows = ([cell.strip() for cell in line.split('|')[1:-1]] for line in lines)
        found.append([dict(zip(keys, row, strict=True)) for row in rows])
    return found


def test_methods_take_turns_and_the_warm_up_does_not_count(monkeypatch):
    clock, calls = [0.0], []

    def method(seconds):
        def call(frame):
            calls.append((seconds, frame))
            clock[0] += seconds * (100 if len(calls) <= 6 else 1)

        return call

    monkeypatch.setattr(speed.time, 'perf_counter', lambda: clock[0])
    assert speed.median_milliseconds([method(1), method(2)], ['a', 'b', 'c'], 2) == [1000, 2000]
    assert calls == [(seconds, frame) for frame in 'abcba' for seconds in (1, 2)]


def test_estimator_interpolator_and_bag(capsys):
    parts = ['--parts', 'estimator', 'interpolator', 'bag', '--stages']
    assert main(['bench', '--sizes=380x150', '--repeats=2', '--device=cpu', *parts]) == 0
    (stereo,), stages, (frames,), steps, (bag,) = tables(capsys.readouterr().out)
    for row, name, peer in ((stereo, 'sts-live', 'SGBM'), (frames, 'dain-live', 'DIS')):
        ratio = float(row[f'{name} ms']) / float(row[f'{peer} ms'])
        assert row['Size'] == '380x150' and float(row[f'Of {peer}']) == pytest.approx(ratio, 0.05)
    assert {row['Stage'] for row in stages} > {'encoder', 'aggregator', 'tracker', 'selector'}
    assert {row['Stage'] for row in steps} > {'search', 'projector', 'warper'}
    rate, alone, share = map(float, bag.values())
    assert share == pytest.approx(rate / alone, abs=0.01)


def test_the_node(ros):
    command = [sys.executable, '-m', 'st_stereo_ros.cli', 'bench', '--parts=node', '--repeats=2']
    done = subprocess.run([*command, '--sizes=380x150'], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (table,) = tables(done.stdout)
    *times, answered, warm, cold, memory = (float(row['Value'].rstrip('%')) for row in table)
    assert min(*times, warm, cold) > 0 and 0 < answered <= 100 and memory > 100


def test_the_thesis_models(capsys, monkeypatch):
    monkeypatch.setattr('st_stereo_ros.evaluation.speed_thesis._REPEATS', 1)
    assert main(['bench', '--sizes=48x48', '--disparity-range=32', '--parts=thesis']) == 0
    convolutions, models = tables(capsys.readouterr().out)
    assert len(convolutions) == 2 and len(models) == 8
    assert all(float(row['ms']) > 0 for row in convolutions + models)


def test_a_raw_recording_is_rectified_first(data, capsys):
    (recording,) = {path.parent for path in (data / 'euroc').rglob('mav0')}
    assert main(['bench', f'--source={recording}', '--parts=bag', '--repeats=1']) == 0
    assert float(tables(capsys.readouterr().out)[0][0]['Pairs a second']) > 0


def test_a_part_that_cannot_run_says_what_it_needs(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, 'rclpy', None)
    monkeypatch.delitem(sys.modules, 'st_stereo_ros.nodes.bench', raising=False)
    assert main(['bench', '--sizes=48x48', '--parts=node']) == 1
    assert 'the node needs the module rclpy' in capsys.readouterr().err
