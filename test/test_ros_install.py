"""What needs a full ROS installation: launch files, and the libraries that users read us with."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import assert_metric, true_depth, write_kitti_bag

from st_stereo_ros.data.synthetic.drive import PERIOD, START, GeneratedDrive
from st_stereo_ros.files import read_yaml

ROOT = Path(__file__).parent.parent
PREFIXES = os.environ.get('AMENT_PREFIX_PATH', '').split(os.pathsep)
needs_ros2 = pytest.mark.skipif(
    not (shutil.which('ros2') and any(Path(p, 'share/st_stereo_ros').is_dir() for p in PREFIXES)),
    reason='needs the ros2 command and the built package',
)


@contextlib.contextmanager
def process(probe, *command):
    output = {'stdout': probe.log_file, 'stderr': subprocess.STDOUT}
    with subprocess.Popen(command, start_new_session=True, **output) as started:
        try:
            yield started
        finally:
            if started.poll() is None:
                os.killpg(started.pid, signal.SIGINT)  # As Ctrl-C does.


def launch(probe, name, **arguments):
    words = [
        f'{key}:={value}' for key, value in ({'namespace': probe.namespace} | arguments).items()
    ]
    return process(probe, 'ros2', 'launch', 'st_stereo_ros', f'{name}.launch.py', *words)


def first_depth(probe):
    from probe import pixels

    probe.wait(lambda: probe.received['depth/image'])
    stamp, message = next(iter(probe.received['depth/image'].items()))
    return (stamp - START) // PERIOD, pixels(message)


@needs_ros2
def test_the_camera_launch_file(probe, drive, frames):
    arguments = {'params_file': ROOT / 'config/stereo.yaml', 'frame_id': 'no', 'max_depth': 100}
    with launch(probe, 'stereo', image='picture', **arguments) as started:
        probe.connect(topic='picture')
        assert_metric(probe.depth(frames[0]), true_depth(drive, 0))
        assert probe.answer(frames[1])['points2'].header.frame_id == 'no'
    assert started.returncode == 0 and 'Traceback' not in probe.log


@needs_ros2
@pytest.mark.parametrize('preset', ['kitti', 'oak_d', 'realsense', 'zed'])
def test_presets_subscribe_to_their_cameras(probe, preset):
    camera = read_yaml(ROOT / f'config/presets/{preset}.yaml')
    topics = [
        f'{camera[f"{side}_namespace"]}/{name}'
        for side in ('left', 'right')
        for name in (camera['image'], 'camera_info')
    ]
    with launch(probe, 'stereo', preset=preset):
        probe.wait_for_report(f'nothing publishes {topics[0]}')
        assert all(map(probe.node.count_subscribers, topics))


@needs_ros2
def test_the_kitti_launch_file(probe, drive, frames, tmp_path):
    probe.listen()
    with launch(probe, 'kitti', source=write_kitti_bag(tmp_path / 'a b', frames, 'MCAP')):
        index, depth = first_depth(probe)
    assert_metric(depth, true_depth(drive, index))


@needs_ros2
def test_the_demo_launch_file(probe):
    probe.listen()
    with launch(probe, 'demo'):
        index, depth = first_depth(probe)
    assert_metric(depth, true_depth(GeneratedDrive(), index))


@needs_ros2
def test_a_failed_node_ends_the_launch(probe):
    with launch(probe, 'kitti', source='/no/such/bag') as started:
        started.wait(120)
    assert 'does not exist' in probe.log


def test_sensor_msgs_py_reads_the_clouds(node, frames):
    from probe import pixels

    reader = pytest.importorskip('sensor_msgs_py.point_cloud2')
    out = node.answer(frames[0])
    depth = pixels(out['depth/image'])
    cloud = reader.read_points(out['points2'], reshape_organized_cloud=False)
    np.testing.assert_array_equal(cloud['z'], depth.ravel())
    known = reader.read_points(out['points2'], skip_nans=True)
    assert len(known) == np.isfinite(depth).sum()
    assert set(reader.read_points(out['points2/sparse'])['z']) <= set(known['z'])


def test_message_filters_joins_the_outputs_exactly(node, frames):
    from st_stereo_ros.messages import decode
    from st_stereo_ros.messages.outputs import TOPICS

    filters = pytest.importorskip('message_filters')
    inputs = [filters.Subscriber(node.node, kind, topic) for topic, (kind, _) in TOPICS.items()]
    synchroniser, joined = filters.TimeSynchronizer(inputs, 5), []
    synchroniser.registerCallback(lambda *messages: joined.append(messages))
    node.spin(1)
    node.answer(frames[0])
    node.wait(lambda: joined)
    assert [decode.stamp(message) for message in joined[0]] == [node.stamp] * len(TOPICS)


def test_cv_bridge_reads_the_images(node, drive, frames):
    bridge = pytest.importorskip('cv_bridge').CvBridge()
    out = node.answer(frames[0])
    assert_metric(bridge.imgmsg_to_cv2(out['depth/image']), true_depth(drive, 0))
    assert bridge.imgmsg_to_cv2(out['disparity/color']).shape == frames[0].left.shape


def test_the_example_sees_a_wall(node, drive, frames):
    for library in ('cv_bridge', 'message_filters', 'sensor_msgs_py'):
        pytest.importorskip(library)
    texture = np.random.default_rng(0).integers(0, 256, (50, 140, 3), np.uint8)
    texture = texture.repeat(3, 0).repeat(3, 1)
    wall = type(frames[0])(0, texture[:, :380], texture[:, 31:411], frames[0].calibration)
    script = ROOT / 'examples/nearest_obstacle.py'
    with process(node, sys.executable, script, '--ros-args', '-r', f'__ns:={node.namespace}'):
        for _ in range(200):
            node.answer(wall)
            if 'nearest obstacle' in node.log:
                break
    distance = float(node.log.split('nearest obstacle at ')[1].split()[0])
    assert distance == pytest.approx(drive.rig.fx * 0.5 / 31, abs=0.15)


@needs_ros2
def test_the_interpolation_launch_file(probe):
    arguments = {'params_file': ROOT / 'config/interpolation.yaml', 'factor': 3}
    with launch(probe, 'interpolation', image='/front/picture', **arguments):
        probe.wait_for_report('nothing publishes /front/picture')
        assert probe.node.count_subscribers('/front/camera_info')
        assert probe.figures['factor'] == '3'
