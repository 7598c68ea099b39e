"""The stereo node's four input topics."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import Camera, StereoCalibration
from st_stereo_ros.messages import decode
from st_stereo_ros.nodes.subscription import MatchedSubscription
from st_stereo_ros.settings import StereoNodeSettings
from st_stereo_ros.stream.pairing import Pairer

_SIDES = ('left', 'right')
_CAMERA_TYPES = {f'sensor_msgs/msg/{name}' for name in ('Image', 'CompressedImage', 'CameraInfo')}
_QUIET_SECONDS = 2.0
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class MessagePair:
    """Two image messages that belong together."""

    left: Any
    right: Any
    calibration: StereoCalibration | None  # From CameraInfo, if both cameras have sent one.
    arrived: float  # On the monotonic clock.


class StereoInput:
    """Pairs images, keeps the latest CameraInfo, and can say why no pair is coming.

    Attributes:
        malformed: How many images were dropped as malformed.
    """

    def __init__(
        self, node: Node, settings: StereoNodeSettings, deliver: Callable[[MessagePair], None]
    ) -> None:
        self._node, self._deliver = node, deliver
        limit = round(settings.approximate_sync_tolerance_seconds * 1e9) or None
        self.pairer: Pairer[Any] = Pairer(
            limit if settings.approximate_sync else 0, settings.queue_size
        )
        self.malformed = 0
        self._cameras: list[Camera | None] = [None, None]
        self._uncalibrated: MessagePair | None = None
        self._heard = [0.0, 0.0]
        self._stamps = [0, 0]
        self._faults = ['', '']
        self._paired = 0.0

        def subscribe(kind: type, name: str, receive: Callable) -> list[MatchedSubscription]:
            return [
                MatchedSubscription(
                    node,
                    kind,
                    f'{side}/{name}',
                    functools.partial(receive, i),
                    settings.queue_size,
                )
                for i, side in enumerate(_SIDES)
            ]

        self._infos = subscribe(CameraInfo, 'camera_info', self._on_info)
        self.images = subscribe(Image, 'image_rect', self._on_image)

    def refresh(self) -> None:
        """Follow publishers that came or went."""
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
        gap = abs(self._stamps[0] - self._stamps[1]) / 1e6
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
        left, right = self._cameras
        return StereoCalibration(left, right) if left and right else None

    def _on_info(self, side: int, message: CameraInfo) -> None:
        self._cameras[side] = decode.camera(message)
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
            self._faults[side] = f'dropped a {_SIDES[side]} image: {error}'
            _log.warning(self._faults[side])
            return
        self._faults[side], self._stamps[side] = '', decode.stamp(message)
        if messages := self.pairer.add(side, self._stamps[side], message):
            self._paired = now
            pair = MessagePair(*messages, self._calibration(), now)
            self._uncalibrated = None if pair.calibration else pair
            self._deliver(pair)
