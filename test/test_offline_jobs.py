"""`st-stereo run` on long, damaged and interrupted jobs, and on several at once."""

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

import pytest
from offline_fixtures import pixels, read_bag
from samples import assert_metric, true_depth, write_kitti_bag

from st_stereo_ros.data.images import read_image
from st_stereo_ros.data.sources import open_recording
from st_stereo_ros.messages import decode
from st_stereo_ros.offline import jobs, transfer
from st_stereo_ros.offline.destination import Destination
from st_stereo_ros.stream import pipeline

# Under this, an import of anything from ROS fails.
NO_ROS = (
    'import sys; sys.modules.update(dict.fromkeys(["rclpy", "builtin_interfaces", "std_msgs", '
    '"sensor_msgs", "stereo_msgs"])); from st_stereo_ros.cli import main; sys.exit(main())'
)


@contextlib.contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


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
