"""Recordings of one camera: images, a video, or a bag's topic."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from st_stereo_ros.data.folders import list_images
from st_stereo_ros.data.images import read_image
from st_stereo_ros.data.recording import PERIOD, SECOND, UNCALIBRATED, Source, StereoFrame
from st_stereo_ros.data.sources import is_bag
from st_stereo_ros.data.videos import VIDEO_SUFFIXES, capturing
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import StereoCalibration
from st_stereo_ros.messages import decode, encode

_log = logging.getLogger(__name__)


class Footage(Source):
    """A source whose frames have the one camera on both sides.

    Attributes:
        period: Nanoseconds from frame to frame, or None if the stamps are a camera's own.
    """

    period: int | None = PERIOD

    def _stamped(self, images: Iterator[np.ndarray]) -> Iterator[StereoFrame]:
        for index, image in enumerate(images):
            yield StereoFrame(SECOND + index * (self.period or 0), image, image, UNCALIBRATED)


class _Images(Footage):
    def __init__(self, paths: Sequence[Path], files: Sequence[Path]) -> None:
        self.paths, self._files, self.count = tuple(paths), files, len(files)

    def __iter__(self) -> Iterator[StereoFrame]:
        return self._stamped(map(read_image, self._files))


class _Video(Footage):
    def __init__(self, path: Path) -> None:
        self.paths = (path,)
        with capturing(path) as capture:
            self.count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
            rate = capture.get(cv2.CAP_PROP_FPS)
        self.period = round(SECOND / rate) if rate > 0 else PERIOD

    def __iter__(self) -> Iterator[StereoFrame]:
        return self._stamped(self._images())

    def _images(self) -> Iterator[np.ndarray]:
        reached = 0.0  # In frames. Some files only estimate their count, from their duration.
        with capturing(self.paths[0]) as capture:
            for index in itertools.count(1):
                if (image := capture.read()[1]) is None:
                    break
                time = capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6
                reached = max(index, 1 + time / (self.period or PERIOD))
                yield cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        if reached < self.count - 1.5:
            raise StereoError(f'{self.paths[0]} is cut short or damaged')


class _BagTopic(Footage):
    period = None

    def __init__(self, path: Path, topic: str) -> None:
        from st_stereo_ros.data.bag_files import BagFile  # Others need none of its libraries.

        self.paths, self._bag = (path,), BagFile(path)
        types = self._bag.types
        images = [name for name in types if types[name].endswith(('/Image', '/CompressedImage'))]
        chosen = [name for name in images if topic.lstrip('/') in ('', name.lstrip('/'))]
        if len(chosen) != 1:
            raise (not images and self._bag.damage) or StereoError(
                f'set --topic to one of the image topics in {path}: {", ".join(images) or "none"}'
            )
        self._topic, self.count = chosen[0], self._bag.counts[chosen[0]]
        beside = chosen[0].removesuffix('/compressed').rpartition('/')[0] + '/camera_info'
        self._infos = [beside] if types.get(beside) == encode.CAMERA_INFO else []

    def __iter__(self) -> Iterator[StereoFrame]:
        decoder, calibration, self.unreadable = decode.PairDecoder(), UNCALIBRATED, 0
        first = itertools.islice(self._bag.messages(self._infos), 1) if self._infos else ()
        rest = self._bag.messages([self._topic, *self._infos])
        for topic, message in itertools.chain(first, rest):
            if topic != self._topic:
                camera = decode.camera(message)
                calibration = StereoCalibration(camera, camera)
                continue
            try:
                image = decoder(message, message)[0]
            except StereoError as error:
                self.unreadable += 1
                _log.warning('skipped a frame: %s', error)
                continue
            stamp, frame_id = decode.stamp(message), message.header.frame_id
            yield StereoFrame(stamp, image, image, calibration, frame_id=frame_id)


def open_footage(paths: Sequence[Path], topic: str = '') -> Footage:
    """Open several images, or one folder of them, video or bag."""
    path = paths[0]
    if missing := [each for each in paths if not each.exists()]:
        raise StereoError(f'{missing[0]} does not exist')
    if len(paths) == 1 and is_bag(path):
        return _BagTopic(path, topic)
    if topic:
        raise StereoError(f'{path} is not a bag, so it has no topics to choose from')
    if len(paths) == 1 and path.suffix.lower() in VIDEO_SUFFIXES:
        return _Video(path)
    files = list_images(path) if len(paths) == 1 and path.is_dir() else paths
    if len(files) < 2 or not all(map(Path.is_file, files)):
        raise StereoError('give two or more images, or one folder of them, video or bag')
    return _Images(paths, files)
