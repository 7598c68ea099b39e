"""Start-up, discovery, failure and exit of real stereo_node processes."""

import contextlib
import signal
import subprocess
import sys

import pytest
from samples import assert_metric, true_depth


def test_cameras_of_every_kind_come_and_go(probe, drive, frames):
    from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
    from sensor_msgs.msg import CameraInfo, CompressedImage, Image

    from st_stereo_ros.messages import encode

    # Simulated time that never starts must stop neither the reports nor the depth.
    probe.start_stereo_node(use_sim_time=True)
    probe.node.create_publisher(Image, 'elsewhere/image_raw', 1)
    probe.wait_for_report(f'nothing publishes {probe.namespace}/left/image_rect')
    probe.wait_for_report(f'Camera topics seen: {probe.namespace}/elsewhere/image_raw')

    probe.connect(qos_profile_sensor_data, qos_profile_sensor_data)
    probe.send(frames[0], calibrate=False)
    probe.wait_for_report(f'no CameraInfo on {probe.namespace}/left/camera_info')

    for publisher in probe.infos:
        probe.node.destroy_publisher(publisher)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    probe.infos = []
    for side in ('left', 'right'):
        probe.infos.append(probe.node.create_publisher(CameraInfo, f'{side}/camera_info', latched))
        camera = getattr(frames[0].calibration, side)
        probe.infos[-1].publish(encode.camera_info(probe.header(), camera))
    probe.spin(2)
    assert_metric(probe.depth(frames[0], calibrate=False), true_depth(drive, 0))
    assert 'blind zone: nearer than 0.66 m' in probe.log and 'RViz needs a TF' in probe.log

    for camera in (
        {},
        {'kind': CompressedImage, 'topic': 'image_rect/compressed'},
        {'qos': qos_profile_sensor_data},
    ):
        probe.stamp = 0  # A restarted camera's clock starts again.
        probe.connect(**camera)
        assert_metric(probe.depth(frames[1]), true_depth(drive, 1))

    probe.send(frames[2])
    probe.process.send_signal(signal.SIGINT)
    assert probe.process.wait(10) == 0 and 'Traceback' not in probe.log


def test_qos_overrides_and_exact_pairing_are_honoured(probe, drive, frames):
    from rclpy.qos import ReliabilityPolicy
    from sensor_msgs.msg import Image

    left, cloud = f'{probe.namespace}/left/image_rect', f'{probe.namespace}/points2/sparse'
    overrides = {
        f'qos_overrides.{left}.subscription.reliability': 'best_effort',
        f'qos_overrides.{cloud}.publisher.reliability': 'best_effort',
    }
    probe.start_stereo_node(approximate_sync=False, **overrides)
    probe.listen({'depth/image': Image})
    probe.connect()
    ends = probe.node.get_subscriptions_info_by_topic(left)
    ends += probe.node.get_publishers_info_by_topic(cloud)
    assert [end.qos_profile.reliability for end in ends] == [ReliabilityPolicy.BEST_EFFORT] * 2
    probe.send(frames[0], skew=1000)
    assert_metric(probe.depth(frames[1]), true_depth(drive, 1))
    assert not probe.received['depth/image']


@pytest.mark.parametrize(
    ('executable', 'parameters', 'reason'),
    [
        ('stereo_node', {'weights': 'missing'}, 'neither a file nor shipped'),
        ('stereo_node', {'disparity_range': 4}, 'disparity_range'),
        ('player_node', {'source': '/no/such/drive'}, 'does not exist'),
    ],
)
def test_a_bad_start_is_one_line(probe, executable, parameters, reason):
    assert probe.start(executable, **parameters).wait(120) == 1
    assert reason in probe.log and 'Traceback' not in probe.log


FAIL_SECOND_FRAME = """
import itertools
from st_stereo_ros.nodes.main import stereo_node
from st_stereo_ros.stream.pipeline import DepthPipeline

calls, estimate = itertools.count(), DepthPipeline._estimate
def failing(*arguments, **options):
    if next(calls) == 1:
        raise MemoryError('out of memory')
    return estimate(*arguments, **options)
DepthPipeline._estimate = failing
stereo_node()
"""


def test_a_failed_inference_is_reported_and_not_answered(probe, drive, frames):
    command = [
        sys.executable,
        '-c',
        FAIL_SECOND_FRAME,
        '--ros-args',
        '-r',
        f'__ns:={probe.namespace}',
    ]
    process = subprocess.Popen(command, stderr=probe.log_file)
    with process, contextlib.ExitStack() as stack:
        stack.callback(process.terminate)
        probe.connect()
        probe.depth(frames[0])
        probe.send(frames[1])
        probe.wait_for_report('inference failed')
        assert_metric(probe.depth(frames[2]), true_depth(drive, 2))
        assert not any(probe.received.values())
    assert process.returncode == 0


@pytest.mark.parametrize(
    'own', ['FASTRTPS_DEFAULT_PROFILES_FILE', 'FASTDDS_BUILTIN_TRANSPORTS', 'ROS_LOCALHOST_ONLY']
)
def test_the_users_transport_settings_stand(monkeypatch, own):
    from st_stereo_ros.nodes import transport

    monkeypatch.setattr(transport.os, 'environ', {own: '1'})
    transport.prefer_large_messages()
    assert transport.os.environ == {own: '1'}
