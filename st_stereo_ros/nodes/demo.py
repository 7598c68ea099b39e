"""Runs the player and the stereo node as processes, and listens to them as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import rclpy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, PointCloud2
from stereo_msgs.msg import DisparityImage

from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.demo import DemoLog
from st_stereo_ros.messages import decode
from st_stereo_ros.settings import EstimatorSettings

_LAST_FRAME_SECONDS = 3.0


def isolate() -> None:
    """Keep this process and its children on loopback, in a ROS domain that no robot here uses."""
    usual = os.environ.get('ROS_DOMAIN_ID')
    domains = [str(number) for number in range(60, 100) if str(number) != usual]
    os.environ['ROS_DOMAIN_ID'] = domains[os.getpid() % len(domains)]
    os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
    for name in ('ROS_STATIC_PEERS', 'ROS_DISCOVERY_SERVER'):
        os.environ.pop(name, None)
    if os.environ.get('ROS_DISTRO') == 'humble':  # It predates the discovery range.
        os.environ['ROS_LOCALHOST_ONLY'] = '1'


@contextlib.contextmanager
def running(
    executable: str, namespace: str, parameters: dict[str, Any], **popen: Any
) -> Iterator[subprocess.Popen]:
    """Run one of the package's nodes, and end it afterwards."""
    start = f'from st_stereo_ros.nodes.main import {executable}; {executable}()'
    command = [sys.executable, '-c', start, '--ros-args', '-r', f'__ns:={namespace}']
    for name, value in parameters.items():
        command += ['-p', f'{name}:={json.dumps(value, ensure_ascii=False)}']  # Text stays text.
    with subprocess.Popen(command, **popen) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()


def play_through_nodes(log: DemoLog, settings: EstimatorSettings) -> None:
    """Play the log's source once, at its recorded rate."""
    isolate()
    namespace = f'/demo_{os.getpid()}'
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node('demo', namespace=namespace)
    latest: dict[type, Any] = {}

    def on_sent(info: CameraInfo) -> None:
        log.sent[decode.stamp(info)] = time.monotonic()

    def on_result(message: Any) -> None:
        latest[type(message)] = message
        if len(latest) == 2 and len({decode.stamp(each) for each in latest.values()}) == 1:
            shape = latest[PointCloud2].height, latest[PointCloud2].width
            disparity = np.frombuffer(latest[DisparityImage].image.data, np.float32).reshape(shape)
            cloud = np.frombuffer(latest[PointCloud2].data, np.float32).reshape(*shape, 4)
            log.add(decode.stamp(message), disparity, cloud)

    sent = node.create_subscription(CameraInfo, 'left/camera_info', on_sent, 50)
    node.create_subscription(DisparityImage, 'disparity', on_result, 5)
    node.create_subscription(PointCloud2, 'points2', on_result, 5)
    try:
        with contextlib.ExitStack() as stack:
            player = stack.enter_context(running('player_node', namespace, {'source': log.source}))
            while player.poll() is None and not node.count_publishers(sent.topic_name):
                time.sleep(0.1)  # Started earlier, the stereo node would report a missing camera.
            parameters = EstimatorSettings.pick(settings)
            stereo = stack.enter_context(running('stereo_node', namespace, parameters))
            while player.poll() is None and stereo.poll() is None:
                rclpy.spin_once(node, timeout_sec=0.1)
            if stereo.poll() is not None or player.returncode:
                raise StereoError('a node stopped; its message above says why')
            deadline = time.monotonic() + _LAST_FRAME_SECONDS
            while time.monotonic() < deadline and not log.complete():
                rclpy.spin_once(node, timeout_sec=0.1)
    finally:
        rclpy.try_shutdown()
