"""Times a real stereo_node from outside, as a camera and a planner would see it."""

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from st_stereo_ros.data.recording import PERIOD, StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.speed import there_and_back
from st_stereo_ros.messages import decode, encode
from st_stereo_ros.nodes.demo import isolate, running
from st_stereo_ros.nodes.transport import prefer_large_messages
from st_stereo_ros.settings import EstimatorSettings, PlayerSettings
from st_stereo_ros.stream.estimator import StereoEstimator

RATE = 20  # Hertz.
_SIDES = ('left', 'right')
_PATIENCE_SECONDS = 900


class _Camera:
    """Publishes pairs, and notes how long each one's cloud takes."""

    def __init__(self, frames: Sequence[StereoFrame]) -> None:
        self.node = node = rclpy.create_node('bench', namespace=f'/bench_{os.getpid()}')
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._publishers = [
            node.create_publisher(kind, f'{side}/{topic}', 5)
            for kind, topic in ((CameraInfo, 'camera_info'), (Image, 'image_rect'))
            for side in _SIDES
        ]
        header = encode.header(0, PlayerSettings.frame_id)
        self._messages = there_and_back(
            [
                [encode.camera_info(header, getattr(f.calibration, side)) for side in _SIDES]
                + [encode.image(header, getattr(f, side)) for side in _SIDES]
                for f in frames
            ]
        )
        self._sent: dict[int, float] = {}
        self.latencies: list[float] = []
        node.create_subscription(PointCloud2, 'points2', self._on_cloud, 2)

    def send(self) -> None:
        stamp = (len(self._sent) + 1) * PERIOD
        self._sent[stamp] = time.monotonic()
        for publisher, message in zip(self._publishers, next(self._messages), strict=True):
            message.header.stamp = encode.time(stamp)
            publisher.publish(message)

    def spin(self, seconds: float, done: Callable[[], object] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while not done() and (left := end - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=left)

    @contextlib.contextmanager
    def answered(self, settings: EstimatorSettings, **env: str) -> Iterator[tuple[int, float]]:
        """Start a node; yield its process id, and the seconds until its first cloud."""
        start, namespace = time.monotonic(), self.node.get_namespace()
        self.latencies.clear()
        with running(
            'stereo_node',
            namespace,
            EstimatorSettings.pick(settings),
            env=os.environ | env,
            stderr=subprocess.DEVNULL,
        ) as process:
            while not self.latencies:
                if process.poll() is not None or time.monotonic() > start + _PATIENCE_SECONDS:
                    raise StereoError('stereo_node gave no depth; `st-stereo demo` will say why')
                self.send()
                self.spin(0.1, lambda: self.latencies)
            yield process.pid, time.monotonic() - start
        self.spin(0.5)

    def _on_cloud(self, cloud: PointCloud2) -> None:
        self.latencies.append(time.monotonic() - self._sent[decode.stamp(cloud)])


def measure(
    settings: EstimatorSettings, frames: Sequence[StereoFrame], repeats: int
) -> dict[str, float]:
    """Return `cold` and `warm` seconds to first depth, `latency`, `answered` and `megabytes`.

    `estimator` is its time in this process, which takes turns with the node. `answered` is
    the share of pairs that get a cloud when they come at `RATE`.
    """
    estimator, cycle = StereoEstimator(**EstimatorSettings.pick(settings)), there_and_back(frames)
    estimator.warm_up(frames[0].left, frames[0].right)

    def alone() -> float:
        frame, start = next(cycle), time.monotonic()
        estimator(frame.left, frame.right)
        return time.monotonic() - start

    isolate()
    prefer_large_messages()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        camera, found = _Camera(frames), {}
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(('XDG_CACHE_HOME', 'NUMBA_CACHE_DIR'), empty)
            with camera.answered(settings, **caches) as (_, found['cold']):
                pass
            with camera.answered(settings, **caches) as (process, found['warm']):
                found |= _steady(camera, repeats, alone)
                status = Path(f'/proc/{process}/status').read_text()
        return found | {'megabytes': int(re.findall(r'VmHWM:\s*(\d+)', status)[0]) / 1024}
    finally:
        rclpy.try_shutdown()


def _steady(camera: _Camera, repeats: int, alone: Callable[[], float]) -> dict[str, float]:
    camera.spin(3)  # Pairs from the start may still be on their way.
    times, own = [], []
    for _ in range(repeats):
        own.append(alone())
        camera.latencies.clear()
        camera.send()
        camera.spin(_PATIENCE_SECONDS, lambda: camera.latencies)
        times += camera.latencies
    camera.latencies.clear()
    start, count = time.monotonic(), 4 * repeats
    for index in range(1, count + 1):
        camera.send()
        camera.spin(start + index / RATE - time.monotonic())
    camera.spin(3 * max(times))
    return {
        'latency': statistics.median(times),
        'estimator': statistics.median(own),
        'answered': len(camera.latencies) / count,
    }
