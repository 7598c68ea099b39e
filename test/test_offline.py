"""`st-stereo run` and `st-stereo convert`, from the command line to the files."""

import contextlib
import dataclasses
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from samples import assert_metric, true_depth, write_kitti_bag, write_kitti_raw, write_video

from st_stereo_ros import cli
from st_stereo_ros.data.images import read_image, read_kitti_disparity, read_pfm, write_image
from st_stereo_ros.data.sources import open_recording, open_source
from st_stereo_ros.geometry.calibration import StereoCalibration, numbers
from st_stereo_ros.messages import decode, encode
from st_stereo_ros.messages.depth import MESSAGES, Outputs
from st_stereo_ros.messages.types import for_bag, ros_type
from st_stereo_ros.offline import jobs, transfer
from st_stereo_ros.offline.bag_writer import BagWriter
from st_stereo_ros.offline.destination import Destination
from st_stereo_ros.settings import PipelineSettings, StereoNodeSettings
from st_stereo_ros.stream import pipeline

# Under this, an import of anything from ROS fails.
NO_ROS = (
    'import sys; sys.modules.update(dict.fromkeys(["rclpy", "builtin_interfaces", "std_msgs", '
    '"sensor_msgs", "stereo_msgs"])); from st_stereo_ros.cli import main; sys.exit(main())'
)


@pytest.fixture(autouse=True)
def shared_estimator(monkeypatch, estimator):
    """Load and compile the model once."""
    monkeypatch.setattr(pipeline, 'StereoEstimator', lambda **_: estimator)


@pytest.fixture
def command(capfd, monkeypatch, tmp_path):
    """Run a command line in the test's folder. Return its error, which must be one line."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert cli.main(line.split()) == status
        last = ''.join(capfd.readouterr().err.splitlines()[-1:])
        assert not status or last.startswith('st-stereo: ')
        return last

    return run


@pytest.fixture
def bag(tmp_path, frames):
    return write_kitti_bag(tmp_path / 'in.bag', frames[:3], 'ros1')


@pytest.fixture
def views(tmp_path, frames):
    for index, frame in enumerate(frames[:2]):
        write_image(tmp_path / f'l/cam0_{index + 9}.png', frame.left)
        write_image(tmp_path / f'r/cam1_{index + 9}.png', frame.right)


@pytest.fixture(scope='module')
def live(frames):
    """What the node's pipeline makes of the first frames."""
    return list(map(pipeline.DepthPipeline(PipelineSettings(device='cpu')), frames[:3]))


def read_bag(path):
    """Return the messages by topic, once two independent readers agree on them by the index."""
    found, plain = {}, []
    with AnyReader([path]) as reader:
        for connection, time, data in reader.messages():
            found.setdefault(connection.topic, []).append(
                reader.deserialize(data, connection.msgtype)
            )
            plain.append((connection.topic, time, data))
        assert all(each.msgcount == len(found[each.topic]) for each in reader.connections)
    with next(path.glob('*.mcap')).open('rb') as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == len(plain)
        assert [(c.topic, m.log_time, m.data) for _, c, m in reader.iter_messages()] == plain
    return found


def pixels(image):
    return image.data.view(np.float32).reshape(image.height, image.width)


@contextlib.contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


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


def test_a_truncated_bag_gives_the_pairs_before_the_cut(command, bag, frames, tmp_path):
    os.truncate(bag, bag.stat().st_size * 5 // 6)
    error = command('run in.bag -o out', 1)
    assert 'cut short' in error and 'out holds 2 pairs' in error
    assert list(map(decode.stamp, read_bag(tmp_path / 'out')['/points2'])) == [
        frame.stamp for frame in frames[:2]
    ]


def test_a_full_disk_leaves_a_whole_bag(command, bag, tmp_path):
    command('run in.bag -o whole')
    size = (tmp_path / 'whole/whole_0.mcap').stat().st_size
    # It fills up inside a frame, inside the index, and inside the first frame.
    for limit, pairs in ((size // 2, 1), (size - 100, 2), (100_000, 0)):
        with file_size_limit(limit):
            error = command('run in.bag -o out --overwrite', 1)
        assert 'cannot write out: File too large' in error
        if pairs:
            assert f'holds {pairs} pair' in error
            assert set(map(len, read_bag(tmp_path / 'out').values())) == {pairs}
    assert 'nothing was written' in error and not os.listdir(tmp_path / 'out')


def test_a_full_disk_leaves_no_half_file(command, bag, tmp_path):
    with file_size_limit(200_000):
        assert 'cannot write' in command('run in.bag -o out --format png pfm', 1)
    assert set(os.listdir(tmp_path / 'out')) == {'000000.png', 'stamps.txt'}
    with file_size_limit(5_000):
        assert 'is the disk full?' in command('run in.bag -o out.mkv', 1)


@pytest.mark.parametrize('number', [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_finishes_its_files(
    command, bag, frames, monkeypatch, tmp_path, number
):
    process = pipeline.DepthPipeline._process

    def interrupted(self, frame, *rest):
        if frame.stamp == frames[2].stamp:
            signal.raise_signal(number)
        return process(self, frame, *rest)

    monkeypatch.setattr(pipeline.DepthPipeline, '_process', interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Off in background jobs.
    error = command('run in.bag -o out --format bag video', 130)
    signal.signal(signal.SIGINT, handler)
    assert error == 'st-stereo: interrupted; out holds 2 pairs'
    assert set(map(len, read_bag(tmp_path / 'out').values())) == {2}


def test_reading_working_and_writing_overlap(tmp_path, frames):
    """Pair 0 is written, pair 1 worked on and pair 2 read at once, or the barrier breaks."""
    barrier, written = threading.Barrier(3, timeout=60), []

    def meet(frame, index):
        if frame is frames[index]:
            barrier.wait()
        return frame

    class Source(transfer.Source):
        count = len(frames)

        def __iter__(self):
            return (meet(frame, 2) for frame in frames)

    class Sink:
        count = property(lambda _: len(written))

        def write(self, index, frame, result):
            written.append(meet(result, 0).stamp)

        def close(self):
            written.append('closed')

    transfer.transfer(Source(), lambda frame: meet(frame, 1), Destination(tmp_path), [Sink])
    assert written == [*(frame.stamp for frame in frames), 'closed']


@pytest.mark.parametrize('storage', ['ros1', 'MCAP', 'SQLITE3'])
def test_memory_stays_flat_on_a_bag_ten_times_as_long(command, frames, tmp_path, storage):
    peaks = []
    for count in (8, 80):
        many = (dataclasses.replace(frames[0], stamp=(1 + i) * 10**8) for i in range(count))
        path = write_kitti_bag(tmp_path / f'{count}{".bag" * (storage == "ros1")}', many, storage)
        open_recording(str(path))  # Builds the message classes.
        tracemalloc.start()
        command(f'convert {path.name} -o out{count}')
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10 * 2 * frames[0].left.nbytes
    assert len(read_bag(tmp_path / 'out80')['/left/image_rect']) == 80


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


def test_one_bad_input_does_not_stop_the_others(command, bag, tmp_path):
    (tmp_path / 'bad.bag').touch()
    assert '1 of 2 inputs failed: bad.bag' in command('run bad.bag in.bag -o out --format png', 1)
    assert read_image(tmp_path / 'out/in/000002.png').shape == (150, 380)


def test_equal_names_get_outputs_of_their_own(tmp_path):
    inputs = [tmp_path / 'a/mav0', tmp_path / 'b/mav0']
    for path in inputs:
        path.mkdir(parents=True)
    assert [output.name for _, output in jobs.plan(inputs, tmp_path)] == ['a_mav0', 'b_mav0']


def test_torchrun_shares_out_inputs_and_needs_no_ros(frames, drive, tmp_path):
    names = [write_kitti_bag(tmp_path / f'{i}.bag', [frames[i]], 'ros1').name for i in range(3)]
    with socket.create_server(('127.0.0.1', 0)) as server:
        port = server.getsockname()[1]
    launch = f'--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --tee 1 --no-python'
    done = subprocess.run(
        [
            *(sys.executable, '-m', 'torch.distributed.run', *launch.split()),
            *(sys.executable, '-c', NO_ROS, 'run', *names, '--output', 'out', '--device', 'cpu'),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for index, rank in enumerate((0, 1, 0)):
        assert f'{rank}]:out/{index} holds 1 pair' in done.stdout
        (image,) = read_bag(tmp_path / f'out/{index}')['/depth/image']
        assert_metric(pixels(image), true_depth(drive, index))
