"""Recordings through real player_node and stereo_node processes."""

import re
import subprocess
import sys

import numpy as np
import pytest
from samples import assert_metric, true_depth, write_kitti_bag, write_kitti_raw

from st_stereo_ros.data.images import read_image
from st_stereo_ros.data.sources import open_recording


def test_a_kitti_folder_comes_out_as_metric_depth(probe, drive, frames, tmp_path):
    from probe import pixels

    folder = write_kitti_raw(tmp_path, frames[:4], drive.rig)
    stamps = [frame.stamp for frame in open_recording(str(folder))]
    probe.listen()
    probe.start_stereo_node()
    assert probe.start('player_node', source=str(folder), rate=0.15).wait(150) == 0
    depths = probe.received['depth/image']
    probe.wait(lambda: stamps[-1] in depths)
    assert stamps[0] == 1317042000_000000001 and stamps[0] in depths
    for stamp, message in depths.items():
        assert_metric(pixels(message), true_depth(drive, stamps.index(stamp)))


@pytest.mark.parametrize('storage', ['ros1', 'MCAP', 'SQLITE3'])
def test_bags_loop_with_their_stamps_and_a_clock(probe, frames, tmp_path, storage):
    from probe import pixels
    from rosgraph_msgs.msg import Clock
    from sensor_msgs.msg import CameraInfo, Image

    path = write_kitti_bag(tmp_path / ('a.bag' if storage == 'ros1' else 'a'), frames[:3], storage)
    probe.listen(
        {'left/image_rect': Image, 'right/image_rect': Image, 'right/camera_info': CameraInfo}
    )
    times = []
    probe.node.create_subscription(Clock, '/clock', lambda m: times.append(m.clock.nanosec), 50)
    probe.start('player_node', source=str(path), loop=True, clock=True, rate=2)
    probe.wait(lambda: len(times) > 7)
    start = times.index(0)
    assert times[start : start + 4] == [0, 100_000_000, 200_000_000, 0]
    for frame in frames[:3]:
        right = probe.received['right/image_rect'][frame.stamp]
        np.testing.assert_array_equal(pixels(right), frame.right)
        assert (
            tuple(probe.received['right/camera_info'][frame.stamp].p) == frame.calibration.right.p
        )


def test_the_real_kitti_drive_has_its_road_where_it_should_be(probe, data):
    from probe import points

    probe.listen()
    probe.start_stereo_node()
    player = probe.start('player_node', source=str(data / 'kitti_raw'))
    last = list(open_recording(str(data / 'kitti_raw')))[-1].stamp
    probe.wait(lambda: last in probe.received['disparity'] and last in probe.received['points2'])
    assert player.wait(30) == 0
    assert probe.received['disparity'][last].t == pytest.approx(0.5327, abs=1e-4)
    cloud = points(probe.received['points2'][last])
    assert cloud.shape == (375, 1242, 4) and np.isfinite(cloud[190:, :, 2]).mean() > 0.7
    # KITTI's cameras are 1.65 m above the road.
    assert np.nanmedian(cloud[330:, 520:700, 1]) == pytest.approx(1.65, abs=0.12)


def test_the_demo_reports_and_draws(ros, tmp_path):

    (tmp_path / 'st-stereo-demo.png').write_text('mine')
    start = 'import sys; from st_stereo_ros.cli import main; sys.exit(main())'
    run = subprocess.run(
        [sys.executable, '-c', start, 'demo'], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0 and 'stereo_node]: running sts-live' in run.stderr, run.stderr
    assert float(re.search(r'error +([\d.]+) px', run.stdout)[1]) < 0.6
    assert re.search(r'rate +[\d.]+ Hz\nlatency +\d+ ms', run.stdout)
    assert read_image(tmp_path / 'st-stereo-demo-2.png').shape == (512, 1152, 3)
    assert (tmp_path / 'st-stereo-demo.png').read_text() == 'mine'
