"""Stereo recordings in ROS 1 bags, and in ROS 2 MCAP and SQLite bags."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from st_stereo_ros.data.calibration_files import read_calibration
from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import StereoCalibration
from st_stereo_ros.messages import decode
from st_stereo_ros.stream.pairing import Pairer

_IMAGES = ('sensor_msgs/msg/Image', 'sensor_msgs/msg/CompressedImage')
_INFO = 'sensor_msgs/msg/CameraInfo'
_SIDES = {'left': 'right', 'cam0': 'cam1', 'infra1': 'infra2', '00': '01', '02': '03'}
_log = logging.getLogger(__name__)


class StereoBag:
    """Finds a bag's stereo topics, and pairs and decodes them as the node does."""

    def __init__(self, path: Path, left_topic: str = '', calibration: Path | None = None) -> None:
        self._path = path
        with self._open() as reader:
            types = {connection.topic: connection.msgtype for connection in reader.connections}
            self.topics = _choose_pair([t for t in types if types[t] in _IMAGES], left_topic, path)
            if calibration is not None:
                colour = not re.search('gray|grey|mono|_00', self.topics[0])
                self._calibration, self._info_topics = (
                    read_calibration(calibration, colour=colour),
                    [],
                )
                return
            infos = [topic for topic in types if types[topic] == _INFO]
            self._info_topics = [_info_topic(topic, infos, path) for topic in self.topics]
            firsts = [next(_messages(reader, [topic]), None) for topic in self._info_topics]
            cameras = [decode.camera(first[1]) for first in firsts if first]
        if len(cameras) < 2:
            raise StereoError(f'{path} has no CameraInfo messages; give a calibration file')
        self._calibration = StereoCalibration(*cameras)

    def __iter__(self) -> Iterator[StereoFrame]:
        pairer: Pairer[Any] = Pairer(queue_size=30)
        decoder, cameras = decode.PairDecoder(), [self._calibration.left, self._calibration.right]
        with self._open() as reader:
            for topic, message in _messages(reader, [*self.topics, *self._info_topics]):
                if topic in self._info_topics:
                    cameras[self._info_topics.index(topic)] = decode.camera(message)
                elif pair := pairer.add(self.topics.index(topic), decode.stamp(message), message):
                    try:
                        left, right = decoder(*pair)
                    except StereoError as error:
                        _log.warning('skipped a pair: %s', error)
                        continue
                    yield StereoFrame(
                        decode.stamp(pair[0]), left, right, StereoCalibration(*cameras)
                    )

    @contextlib.contextmanager
    def _open(self) -> Iterator[AnyReader]:
        try:
            with AnyReader([self._path], default_typestore=get_typestore(Stores.LATEST)) as reader:
                yield reader
        except StereoError:
            raise
        except Exception as error:  # Each storage format has errors of its own.
            raise StereoError(f'cannot read the bag {self._path}: {error}') from error


def _messages(reader: AnyReader, topics: list[str]) -> Iterator[tuple[str, Any]]:
    wanted = [connection for connection in reader.connections if connection.topic in topics]
    for connection, _, data in reader.messages(wanted):
        yield connection.topic, reader.deserialize(data, connection.msgtype)


def _choose_pair(images: list[str], left_topic: str, path: Path) -> tuple[str, str]:
    pairs = [
        (topic, topic.replace(left, right))
        for topic in images
        for left, right in _SIDES.items()
        if left in topic and topic.replace(left, right) in images
    ]
    if left_topic:
        pairs = [pair for pair in pairs if pair[0].lstrip('/') == left_topic.lstrip('/')]
    if not pairs:
        raise StereoError(
            f'{path} has no left and right image topics{left_topic and f" for {left_topic}"}; '
            f'its images: {", ".join(images) or "none"}'
        )
    for preferred in ('rect', 'color'):
        pairs = [pair for pair in pairs if preferred in pair[0]] or pairs
    pairs = [pair for pair in pairs if not pair[0].endswith('/compressed')] or pairs
    if len(pairs) > 1:
        lefts = ', '.join(left for left, _ in pairs)
        raise StereoError(f'{path} has several stereo pairs; set left_topic to one of: {lefts}')
    return pairs[0]


def _info_topic(image: str, infos: list[str], path: Path) -> str:
    beside = image.removesuffix('/compressed').rpartition('/')[0] + '/camera_info'
    for name in (beside, f'{image}/camera_info'):
        if name in infos:
            return name
    raise StereoError(f'{path} has no {beside}; give a calibration file')
