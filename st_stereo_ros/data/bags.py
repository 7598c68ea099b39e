"""Stereo recordings in ROS 1 bags, and in ROS 2 MCAP and SQLite bags."""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from st_stereo_ros.data.bag_files import BagFile
from st_stereo_ros.data.calibration_files import GivenCalibration
from st_stereo_ros.data.recording import UNCALIBRATED, Source, StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import Camera, StereoCalibration
from st_stereo_ros.messages import decode, encode
from st_stereo_ros.settings import CalibrationSettings
from st_stereo_ros.stream.pairing import LEFT, Pairer

_IMAGES = (encode.IMAGE, 'sensor_msgs/msg/CompressedImage')
_SIDES = {'left': 'right', 'cam0': 'cam1', 'infra1': 'infra2', '00': '01', '02': '03'}
_LONG_AGO = 1 << 62  # Nanoseconds.
_log = logging.getLogger(__name__)


class StereoBag(Source):
    """Finds a bag's stereo topics, and pairs and decodes them as the node does."""

    def __init__(
        self,
        path: Path,
        left_topic: str = '',
        calibration: Path | GivenCalibration | None = None,
        right_topic: str = '',
        tolerance: int | None = None,
    ) -> None:
        """`tolerance` is the most that a pair's stamps may differ, as `Pairer` takes it."""
        if isinstance(calibration, Path):
            calibration = GivenCalibration(CalibrationSettings(str(calibration)))
        self.paths, self._given, self._tolerance = (path,), calibration, tolerance
        self._bag = bag = BagFile(path)
        images = [topic for topic, kind in bag.types.items() if kind in _IMAGES]
        if bag.damage and len(images) < 2:
            raise bag.damage
        self.topics = _choose_pair(images, left_topic, right_topic, path)
        self.count = min(bag.counts[topic] for topic in self.topics)
        self.raw = False if re.search('kitti|(?<![a-z])rect', self.topics[0]) else None
        self._colour = None  # Which of KITTI's cameras these are, where their names say.
        if named := re.search('(colou?r)|gr[ae]y|mono|_00', self.topics[0]):
            self._colour = bool(named[1])
        self._cameras = {} if calibration else self._first_cameras()

    def __iter__(self) -> Iterator[StereoFrame]:
        pairer, decoder, cameras = self._pairer(), decode.PairDecoder(), dict(self._cameras)
        self.unpaired = self.unreadable = 0
        for topic, message in self._bag.messages([*self.topics, *cameras]):
            if topic in cameras:
                cameras[topic] = decode.camera(message)
                continue
            self.unpaired += 1
            if not (pair := pairer.add(self.topics.index(topic), decode.stamp(message), message)):
                continue
            self.unpaired -= 2
            try:
                left, right = decoder(*pair)
            except StereoError as error:
                self.unreadable += 1
                _log.warning('skipped a pair: %s', error)
                continue
            calibration = StereoCalibration(*cameras.values()) if cameras else UNCALIBRATED
            if self._given:
                calibration = self._given(left, self._colour)
            stamp, frame_id = decode.stamp(pair[0]), pair[0].header.frame_id
            yield StereoFrame(stamp, left, right, calibration, frame_id=frame_id)

    def _first_cameras(self) -> dict[str, Camera]:
        """Return each side's first CameraInfo by topic, or nothing if either side lacks one."""
        cameras = {}
        for image in self.topics:
            beside = image.removesuffix('/compressed').rpartition('/')[0] + '/camera_info'
            names = beside, f'{image}/camera_info'
            name = next((n for n in names if self._bag.types.get(n) == encode.CAMERA_INFO), None)
            if name is None or name in cameras:
                self.why_uncalibrated = f'{self.paths[0]} has no CameraInfo for {image}'
                return {}
            cameras[name] = decode.camera(next(self._bag.messages([name]))[1])
            if not any(cameras[name].p):
                self.why_uncalibrated = f'{name} in {self.paths[0]} is of an uncalibrated camera'
                return {}
        return cameras

    def _pairer(self) -> Pairer[Any]:
        """Return a pairer that knows the frame rate. A new one is strict, and can drop pairs."""
        pairer: Pairer[Any] = Pairer(self._tolerance, queue_size=30)
        with contextlib.suppress(StereoError):  # Damage is reported once the pairs reach it.
            for _, message in itertools.islice(self._bag.messages(self.topics[:1]), 8):
                pairer.add(LEFT, decode.stamp(message) - _LONG_AGO, None)
        return pairer


def _choose_pair(images: list[str], left: str, right: str, path: Path) -> tuple[str, str]:
    pairs = [
        (topic, topic.replace(one, other))
        for topic in images
        for one, other in _SIDES.items()
        if one in topic and topic.replace(one, other) in images
    ]
    if right:
        pairs = [(a, b) for a in images for b in images if a != b and _same(b, right)]
    found = pairs = [pair for pair in dict.fromkeys(pairs) if not left or _same(pair[0], left)]
    if not pairs:
        asked = ' and '.join(filter(None, (left, right)))
        raise StereoError(
            f'{path} has no left and right image topics{asked and f" for {asked}"}; '
            f'its images: {", ".join(images) or "none"}'
        )
    for preferred in ('rect', 'color'):
        pairs = [pair for pair in pairs if preferred in pair[0]] or pairs
    pairs = [pair for pair in pairs if not pair[0].endswith('/compressed')] or pairs
    if len(pairs) > 1:
        lefts = ', '.join(topic for topic, _ in pairs)
        raise StereoError(f'{path} has several stereo pairs; set left_topic to one of: {lefts}')
    if others := ', '.join(topic for topic, _ in found if topic != pairs[0][0]):
        _log.info('reading %s and %s; left_topic could also be %s', *pairs[0], others)
    return pairs[0]


def _same(topic: str, asked: str) -> bool:
    return topic.lstrip('/') == asked.lstrip('/')
