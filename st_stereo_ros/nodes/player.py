"""`player_node`: publishes a recording as a stereo camera would."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.duration import Duration
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.data.sources import open_recording
from st_stereo_ros.errors import StereoError
from st_stereo_ros.messages import encode
from st_stereo_ros.nodes.parameters import bind_parameters
from st_stereo_ros.nodes.process import PackageNode
from st_stereo_ros.settings import PlayerSettings

_STEREO_NODE_TOPIC = 'depth/camera_info'
_ANSWER_SECONDS = 60.0
_LOOP_PAUSE = 100_000_000  # Nanoseconds of recorded time between the last frame and the first.
_log = logging.getLogger(__name__)


class PlayerNode(PackageNode):
    """Plays on a thread of its own, with the recorded stamps, and exits at the end."""

    _settings: PlayerSettings

    def __init__(self) -> None:
        super().__init__('player_node')
        bind_parameters(self, PlayerSettings, lambda values: setattr(self, '_settings', values))
        settings = self._settings
        self._recording = open_recording(
            settings.source, settings.left_topic, settings.calibration
        )
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        sides = ('left', 'right')
        self._images = [self.create_publisher(Image, f'{s}/image_rect', 5) for s in sides]
        self._infos = [
            self.create_publisher(CameraInfo, f'{s}/camera_info', latched) for s in sides
        ]
        self._time = self.create_publisher(Clock, '/clock', 5) if settings.clock else None
        self._answered, self._stopped = threading.Event(), threading.Event()
        if settings.wait:
            self.create_subscription(DiagnosticArray, '/diagnostics', self._on_diagnostics, 10)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the playing thread."""
        self._stopped.set()
        self._thread.join(0.7)

    def _on_diagnostics(self, report: DiagnosticArray) -> None:
        for status in report.status:
            if status.hardware_id == self._images[0].topic_name and any(
                item.key in ('answered', 'dropped_failed') and item.value != '0'
                for item in status.values
            ):
                self._answered.set()

    def _run(self) -> None:
        status = 1
        try:
            self._play()
            for publisher in self._images:
                publisher.wait_for_all_acked(Duration(seconds=0 if self._stopped.is_set() else 2))
            status = 0
        except (StereoError, OSError) as error:
            _log.error('%s', error)
        finally:
            if self.exit_status is None:
                self.exit_status = status

    def _play(self) -> None:
        waiting = self._settings.wait
        if waiting:
            _log.info('waiting for subscribers to both image topics')
            self._wait(lambda: all(image.get_subscription_count() for image in self._images))
            self._stopped.wait(0.3)  # The subscribers' side of the match may come a little later.
        due = time.monotonic()
        while True:
            previous, count = None, 0
            for frame in self._recording:
                step = _LOOP_PAUSE if previous is None else max(frame.stamp - previous, 0)
                # After a delay, go on at the recorded pace instead of catching up in a burst.
                due = max(due + step / 1e9 / self._settings.rate, time.monotonic())
                if self._stopped.wait(due - time.monotonic()):
                    return
                self._publish(frame)
                previous, count = frame.stamp, count + 1
                if waiting and self.count_publishers(self.resolve_topic_name(_STEREO_NODE_TOPIC)):
                    # A stereo node compiles its model on the first pair, and would miss the rest.
                    self._wait(self._answered.is_set, _ANSWER_SECONDS)
                    due = time.monotonic()
                waiting = False
            if not count:
                raise StereoError(
                    f'{self._settings.source} has no left and right frames that pair'
                )
            if not self._settings.loop:
                _log.info('played %d pairs', count)
                return

    def _wait(self, ready: Callable[[], bool], seconds: float = float('inf')) -> None:
        deadline = time.monotonic() + seconds
        while not ready() and time.monotonic() < deadline and not self._stopped.wait(0.02):
            pass

    def _publish(self, frame: StereoFrame) -> None:
        header = Header(stamp=encode.time(frame.stamp), frame_id=self._settings.frame_id)
        if self._time is not None:
            self._time.publish(Clock(clock=header.stamp))
        cameras = frame.calibration.left, frame.calibration.right
        for publisher, camera in zip(self._infos, cameras, strict=True):
            if not all(camera.size):
                camera = dataclasses.replace(
                    camera, size=(frame.left.shape[1], frame.left.shape[0])
                )
            publisher.publish(encode.camera_info(header, camera))
        for publisher, pixels in zip(self._images, (frame.left, frame.right), strict=True):
            publisher.publish(encode.image(header, pixels))
