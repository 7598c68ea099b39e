"""`st-stereo run` and `st-stereo convert`: inputs, formats and mistakes."""

import dataclasses
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from offline_fixtures import pixels, read_bag
from rosbags.highlevel import AnyReader
from samples import assert_metric, true_depth, write_kitti_bag, write_kitti_raw, write_video

from st_stereo_ros import cli
from st_stereo_ros.data.images import read_kitti_disparity, read_pfm
from st_stereo_ros.data.sources import open_recording, open_source
from st_stereo_ros.geometry.calibration import StereoCalibration, numbers
from st_stereo_ros.messages import decode, encode
from st_stereo_ros.messages.depth import MESSAGES, Outputs
from st_stereo_ros.messages.types import for_bag, ros_type
from st_stereo_ros.offline.bag_writer import BagWriter
from st_stereo_ros.settings import StereoNodeSettings


def test_a_bag_holds_what_the_node_would_publish(command, bag, frames, live, tmp_path):
    serialization = pytest.importorskip('rclpy.serialization')
    command('run in.bag --output out')
    found = {}
    with (tmp_path / 'out/out_0.mcap').open('rb') as file:
        for schema, channel, message in make_reader(file).iter_messages():
            read = serialization.deserialize_message(message.data, ros_type(schema.name))
            found[channel.topic, message.log_time] = read
    expected = {
        (f'/{topic}', frame.stamp): make(
            Outputs(encode.header(frame.stamp, 'camera'), depth, StereoNodeSettings())
        )
        for frame, depth in zip(frames, live, strict=False)
        for topic, (_, make) in MESSAGES.items()
    }
    assert found.keys() == expected.keys()
    for key, message in expected.items():
        sent = serialization.serialize_message(message)  # Rounds as the wire does.
        assert found[key] == serialization.deserialize_message(sent, type(message)), key


def test_every_format_holds_the_same_depth(command, bag, drive, frames, tmp_path):
    command('run in.bag -o out --format bag png pfm depth ply video --topics depth/image')
    out = tmp_path / 'out'
    ((topic, images),) = read_bag(out).items()
    depth, rig = pixels(images[2]), drive.rig
    assert topic == '/depth/image'
    assert list(map(decode.stamp, images)) == [frame.stamp for frame in frames[:3]]
    assert_metric(depth, true_depth(drive, 2))
    valid = np.isfinite(depth)
    depth = np.where(valid, depth, np.nan)
    np.testing.assert_array_equal(read_pfm(out / '000002.depth.pfm'), depth)
    disparity = rig.fx * rig.baseline / depth
    np.testing.assert_allclose(read_pfm(out / '000002.pfm'), disparity, rtol=1e-5)
    np.testing.assert_allclose(read_kitti_disparity(out / '000002.png'), disparity, atol=0.002)
    header, _, body = (out / '000002.ply').read_bytes().partition(b'end_header\n')
    points = np.frombuffer(body, [('xyz', '<f4', 3), ('rgb', 'u1', 3)])
    assert b'element vertex %d\n' % valid.sum() in header
    x, _, z = points['xyz'].T
    np.testing.assert_array_equal(z, depth[valid])
    np.testing.assert_allclose(x / z * rig.fx + rig.cx, valid.nonzero()[1], atol=1e-3)
    np.testing.assert_array_equal(points['rgb'], frames[2].left[valid])
    video = cv2.VideoCapture(str(out / 'preview.mkv'))
    pictures = [video.read()[1] for _ in range(4)]
    assert pictures[3] is None and video.get(cv2.CAP_PROP_FPS) == 10
    assert cv2.absdiff(pictures[2][:150, :, ::-1].copy(), frames[2].left).mean() < 8
    assert f'{frames[2].stamp} 000002.ply\n' in (out / 'stamps.txt').read_text()


def test_without_calibration_there_is_disparity_only(command, views, live, tmp_path, caplog):
    command('run l r -o out --format bag pfm')
    assert 'no depth: plain images hold no calibration' in caplog.text
    assert 'blind zone' not in caplog.text
    found = read_bag(tmp_path / 'out')
    assert set(found) == {'/disparity', '/confidence', '/disparity/color'}
    assert (found['/disparity'][1].f, found['/disparity'][1].t) == (0, 0)
    disparity = read_pfm(tmp_path / 'out/cam0_10.pfm')
    np.testing.assert_allclose(disparity[live[1].valid], live[1].disparity[live[1].valid])
    assert np.isnan(disparity[~live[1].valid]).all()
    for needs in ('--format ply', '--format depth', '--topics points2', '--max-depth 5'):
        assert 'needs a calibration' in command(f'run l r -o other {needs}', 1)


def test_two_images_give_one_file(command, views, drive, live, tmp_path):
    command('run l/cam0_9.png r/cam1_9.png -o d.pfm --dense')
    np.testing.assert_allclose(read_pfm(tmp_path / 'd.pfm'), live[0].disparity)
    lens = f'--focal-length {drive.rig.fx} --baseline {drive.rig.baseline}'
    command(f'run l/cam0_9.png r/cam1_9.png -o d.pfm --format depth --overwrite {lens}')
    assert_metric(read_pfm(tmp_path / 'd.pfm'), true_depth(drive, 0))


def test_a_side_by_side_video(command, drive, frames, tmp_path):
    write_video(tmp_path / 'in.avi', frames[:2])
    lens = f'--focal-length {drive.rig.fx} --baseline {drive.rig.baseline}'
    command(f'run in.avi -o out --format depth {lens}')
    assert_metric(read_pfm(tmp_path / 'out/000001.depth.pfm'), true_depth(drive, 1))


def test_raw_images_are_recognised(command, drive, frames, tmp_path):
    frame, turn = frames[0], cv2.Rodrigues(np.array([0.03, 0, 0]))[0]
    camera = dataclasses.replace(frame.calibration.right, r=numbers(turn))
    k = np.reshape(camera.k, (3, 3))
    right = cv2.warpPerspective(frame.right, k @ turn.T @ np.linalg.inv(k), (380, 150))
    calibration = StereoCalibration(frame.calibration.left, camera)
    raw = dataclasses.replace(frame, right=right, calibration=calibration)
    write_kitti_bag(tmp_path / 'raw', [raw], 'MCAP', prefix='/robot/', distortion=0)
    command('run raw -o out --format depth')
    assert_metric(read_pfm(tmp_path / 'out/000000.depth.pfm'), true_depth(drive, 0))
    assert 'not rectified' in command('run raw -o other --no-rectify', 1)
    command('convert raw -o converted')
    assert '/right/image_raw' in read_bag(tmp_path / 'converted')


def test_refused_pairs_are_left_out_and_reported(command, frames, tmp_path):
    swapped = [dataclasses.replace(f, left=f.right, right=f.left) for f in frames]
    write_kitti_bag(tmp_path / 'one', [swapped[0], frames[1]], 'SQLITE3')
    error = command('run one -o out --format png', 1)
    assert 'refused 1 pair(s): left and right are swapped' in error and 'holds 1 pair' in error
    assert [path.name for path in tmp_path.glob('out/*.png')] == ['000001.png']
    write_kitti_bag(tmp_path / 'all', swapped, 'SQLITE3')
    assert 'nothing was written' in command('run all -o out --overwrite', 1)
    assert (tmp_path / 'out/000001.png').exists()


def test_overwriting_takes_asking_and_spares_other_files(command, bag, views, tmp_path):
    (tmp_path / 'out').mkdir()
    command('run in.bag -o out --format bag png video')
    (tmp_path / 'out/mine.png').write_text('mine')
    assert 'add --overwrite' in command('run l r -o out --format pfm', 1)
    command('run l r -o out --format pfm --overwrite')
    left = {'mine.png', 'stamps.txt', 'cam0_9.pfm', 'cam0_10.pfm'}
    assert set(os.listdir(tmp_path / 'out')) == left
    before = (tmp_path / 'l/cam0_9.png').read_bytes()
    for output in ('l', '.', 'l/cam0_9.png'):
        assert 'the input l' in command(f'run l r -o {output} --format png --overwrite', 1)
    assert (tmp_path / 'l/cam0_9.png').read_bytes() == before


@pytest.mark.parametrize(
    ('line', 'reason'),
    [
        ('run nowhere -o out', 'nowhere does not exist'),
        ('run l -o out', 'holds one view'),
        ('run l l -o out', 'two folders'),
        ('run l r -o d.png', 'can hold one pair, not 2'),
        ('run l r -o d.mp4 --format png', 'name a folder'),
        ('run l r -o out --left-topic a', 'not a bag'),
        ('run l r -o out --topics clouds', 'none of the topics'),
        ('run l r -o out --baseline 0.1', 'set together'),
        ('run l r -o out.bag', 'written as a folder'),
        ('run l r -o notes.txt --overwrite', 'not a folder'),
        ('run l r -o notes.txt/out', 'cannot write notes.txt/out: Not a directory'),
        ('run notes.txt -o out', 'neither a bag'),
        ('run notes.mp4 -o out', 'not a readable video'),
        ('run notes.mcap -o out', 'cannot read the bag'),
        ('run notes.db3 -o out', 'cannot read the bag'),
        ('run notes.bag -o out', 'cannot read the bag'),
        ('run notes.png l/cam0_9.png -o out', 'not a readable image'),
        ('convert l r -o out', 'give a calibration file'),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(command, views, tmp_path, line, reason):
    for suffix in ('txt', 'mp4', 'mcap', 'db3', 'bag', 'png'):
        (tmp_path / f'notes.{suffix}').write_text('just some notes\n' * 9)
    before = set(tmp_path.rglob('*'))
    assert reason in command(line, 1)
    assert set(tmp_path.rglob('*')) == before


def test_a_wrong_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match='2'):
        cli.main(['run', 'a', '-o', 'b', '--format', 'gif'])
    (line,) = capsys.readouterr().err.splitlines()
    assert "invalid choice: 'gif'" in line


def test_help_has_examples_that_parse_and_imports_nothing_slow():
    slow = ('numpy', 'torch', 'cv2', 'rosbags', 'rclpy')
    script = f"""
import argparse, contextlib, sys
sys.modules.update(dict.fromkeys({slow}))
from st_stereo_ros import cli
for name, module in cli._SUBCOMMANDS.items():
    with contextlib.suppress(SystemExit):
        cli.main([name, '--help'])
    module.run = lambda options: None
    assert cli.main([name, *module.EXAMPLE.split()]) == 0
"""
    done = subprocess.run([sys.executable, '-c', script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('example: st-stereo') == len(cli._SUBCOMMANDS)


def test_bag_time_runs_on_when_stamps_do_not(tmp_path):
    rng = np.random.default_rng(0)
    stamps = rng.integers(-(10**9), 10**10, 50).tolist()
    writer = BagWriter(tmp_path, {'/header': 'std_msgs/msg/Header'})
    for stamp in stamps:
        writer.write(stamp, {'/header': encode.header(stamp, 'a', for_bag)})
    writer.close()
    found = read_bag(tmp_path)['/header']
    assert [each.stamp.sec * 10**9 + each.stamp.nanosec for each in found] == stamps


def test_convert_writes_a_camera_bag(command, drive, frames, tmp_path):
    folder = write_kitti_raw(tmp_path, frames[:2], drive.rig)
    command('convert 2011_09_26 -o out')
    for found, wanted in zip(
        *(open_recording(str(p)) for p in (tmp_path / 'out', folder)), strict=True
    ):
        assert found.stamp == wanted.stamp and found.frame_id == 'left_camera_optical_frame'
        assert found.calibration.left.size == (380, 150) and found.calibration.left.p[3] == 0
        assert found.calibration.rig((380, 150)).baseline == pytest.approx(drive.rig.baseline)
        np.testing.assert_array_equal([found.left, found.right], [wanted.left, wanted.right])
    (message,) = read_bag(tmp_path / 'out')['/tf_static']
    optical, right = message.transforms
    assert optical.child_frame_id == right.header.frame_id == found.frame_id
    assert right.transform.translation.x == pytest.approx(drive.rig.baseline)
    q = optical.transform.rotation
    axis = np.array([q.x, q.y, q.z])
    turn = cv2.Rodrigues(axis / np.linalg.norm(axis) * 2 * np.arccos(q.w))[0]
    np.testing.assert_allclose(turn, [[0, 0, 1], [-1, 0, 0], [0, -1, 0]], atol=1e-9)
    with AnyReader([tmp_path / 'out']) as reader:
        (offered,) = reader.topics['/tf_static'].connections[0].ext.offered_qos_profiles
    assert (offered.durability.name, offered.reliability.name) == ('TRANSIENT_LOCAL', 'RELIABLE')


def test_euroc_stays_raw_in_its_bag(command, data, tmp_path):
    command(f'convert {data / "euroc"} -o out')
    found, wanted = (
        next(iter(open_recording(str(p)))) for p in (tmp_path / 'out', data / 'euroc')
    )
    assert found.calibration == wanted.calibration and any(found.calibration.left.d)
    np.testing.assert_array_equal(found.right, wanted.right)
    assert open_source((tmp_path / 'out',)).topics == ('/left/image_raw', '/right/image_raw')


@pytest.mark.parametrize('name', ['run', 'interpolate'])
def test_opencv_adds_no_line_to_an_error(name, tmp_path):
    (tmp_path / 'notes.mp4').write_text('no video')
    script = 'from st_stereo_ros.cli import main; main()'
    words = [sys.executable, '-c', script, name, tmp_path / 'notes.mp4', '-o', tmp_path / 'out']
    plain = {key: value for key, value in os.environ.items() if not key.startswith('OPENCV_')}
    done = subprocess.run(words, capture_output=True, text=True, env=plain)
    assert done.stdout + done.stderr == f'st-stereo: error: {words[4]} is not a readable video\n'
