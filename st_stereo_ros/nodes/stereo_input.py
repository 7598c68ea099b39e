"""The input topics of a stereo camera, or of a single one."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import Camera, StereoCalibration
from st_stereo_ros.messages import decode
from st_stereo_ros.nodes.subscription import MatchedSubscription
from st_stereo_ros.stream.pairing import Pairer

STEREO_TOPICS = {'left': 'left/image_rect', 'right': 'right/image_rect'}
_CAMERA_TYPES = {f'sensor_msgs/msg/{name}' for name in ('Image', 'CompressedImage', 'CameraInfo')}
_QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.5
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class MessagePair:
    """Two image messages that belong together. A single camera's is on both sides."""

    left: Any
    right: Any
    calibration: StereoCalibration | None  # From CameraInfo, if both cameras have sent one.
    arrived: float  # On the monotonic clock.


class StereoInput:
    """Pairs images, keeps the latest CameraInfo, and can say why no pair is coming.

    Attributes:
        names: What each camera is called.
        infos: Each camera's latest CameraInfo, or None.
        malformed: How many images were dropped as malformed.
    """

    def __init__(
        self,
        node: Node,
        deliver: Callable[[MessagePair], None],
        tolerance_seconds: float | None,
        queue_size: int,
        topics: dict[str, str] = STEREO_TOPICS,
    ) -> None:
        """Subscribe to one or two image `topics`. A tolerance of None wants equal stamps."""
        self._node, self._deliver, self.names = node, deliver, list(topics)
        limit = 0 if tolerance_seconds is None else round(tolerance_seconds * 1e9) or None
        self.pairer: Pairer[Any] = Pairer(limit, queue_size)
        self.malformed, count = 0, len(topics)
        self.infos: list[Any] = [None] * count
        self._cameras: list[Camera | None] = [None] * count
        self._uncalibrated: MessagePair | None = None
        self._heard, self._stamps, self._faults = [0.0] * count, [0] * count, [''] * count
        self._paired = self._refreshed = 0.0

        def subscribe(kind: type, names: list, receive: Callable) -> list[MatchedSubscription]:
            return [
                MatchedSubscription(node, kind, name, functools.partial(receive, i), queue_size)
                for i, name in enumerate(names)
            ]

        beside = [str(PurePosixPath(each).with_name('camera_info')) for each in topics.values()]
        self._infos = subscribe(CameraInfo, beside, self._on_info)
        self.images = subscribe(Image, list(topics.values()), self._on_image)

    def refresh(self) -> None:
        """Follow publishers that came or went. While pairs come, it looks less often."""
        now = time.monotonic()
        if now - min(self._paired, self._refreshed) < _REFRESH_SECONDS:
            return
        self._refreshed = now
        for subscription in (*self._infos, *self.images):
            subscription.refresh()

    def why_no_pairs(self) -> str:
        """Return why no pair has come lately, with a remedy; or nothing if pairs do come."""
        since = time.monotonic() - _QUIET_SECONDS
        if self._paired > since:
            return ''
        silent = [
            s.why_silent() for s, at in zip(self.images, self._heard, strict=True) if at < since
        ]
        if silent:
            return f'{"; ".join(silent)}. {self._topics_seen()}'
        gap = abs(self._stamps[0] - self._stamps[-1]) / 1e6
        return '; '.join(filter(None, self._faults)) or (
            f'no left and right stamps are within {self.pairer.tolerance / 1e6:.1f} ms (the '
            f'latest are {gap:.1f} ms apart): synchronise the cameras, or raise '
            'approximate_sync_tolerance_seconds'
        )

    def why_no_calibration(self) -> str:
        """Return which CameraInfo is missing, with a remedy."""
        missing = [s.topic for s, c in zip(self._infos, self._cameras, strict=True) if c is None]
        return (
            f'no CameraInfo on {" or ".join(missing)}: publish or remap it, or set the '
            f'calibration parameter. {self._topics_seen()}'
        )

    def _topics_seen(self) -> str:
        node = self._node
        own = dict(
            node.get_publisher_names_and_types_by_node(node.get_name(), node.get_namespace())
        )
        seen = [
            name
            for name, types in node.get_topic_names_and_types()
            if _CAMERA_TYPES.intersection(types)
            and name not in own
            and node.count_publishers(name)
        ]
        return f'Camera topics seen: {", ".join(seen) or "none"}'

    def _calibration(self) -> StereoCalibration | None:
        left, right = self._cameras[0], self._cameras[-1]
        return StereoCalibration(left, right) if left and right else None

    def _on_info(self, side: int, message: CameraInfo) -> None:
        self.infos[side], self._cameras[side] = message, decode.camera(message)
        # A camera's first CameraInfo often comes just after its first images.
        if self._uncalibrated and (calibration := self._calibration()):
            waiting, self._uncalibrated = self._uncalibrated, None
            if time.monotonic() - waiting.arrived < _QUIET_SECONDS:
                self._deliver(dataclasses.replace(waiting, calibration=calibration))

    def _on_image(self, side: int, message: Any) -> None:
        self._heard[side] = now = time.monotonic()
        try:
            decode.check_image(message)
        except StereoError as error:
            self.malformed += 1
            self._faults[side] = f'dropped a {self.names[side]} image: {error}'
            _log.warning(self._faults[side])
            return
        self._faults[side], self._stamps[side] = '', decode.stamp(message)
        alone = (message, message) if len(self.images) == 1 else None
        if messages := alone or self.pairer.add(side, self._stamps[side], message):
            self._paired = now
            pair = MessagePair(*messages, self._calibration(), now)
            self._uncalibrated = None if pair.calibration else pair
            self._deliver(pair)
