"""The formats that depth is written in."""

import dataclasses
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from st_stereo_ros.data.images import write_kitti_disparity, write_pfm
from st_stereo_ros.data.recording import PERIOD, SECOND, StereoFrame
from st_stereo_ros.data.videos import capturing
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import write_bytes
from st_stereo_ros.geometry.cloud import make_cloud
from st_stereo_ros.geometry.images import colourise, masked, to_rgb
from st_stereo_ros.messages import encode
from st_stereo_ros.messages.depth import MESSAGES, Outputs
from st_stereo_ros.messages.types import for_bag
from st_stereo_ros.offline.bag_writer import BagWriter
from st_stereo_ros.offline.destination import Destination, list_file, start_file_list
from st_stereo_ros.settings import PlayerSettings, StereoNodeSettings
from st_stereo_ros.stream.pipeline import DepthFrame

MAX_VIDEO_RATE = 1000  # Frames a second. Matroska counts in milliseconds.
_VIDEO_ROOM = 4_000_000  # Bytes kept free for a video's last frames and its index.
_log = logging.getLogger(__name__)


class BagSink:
    """The messages that the node would publish."""

    def __init__(self, folder: Path, topics: Sequence[str], settings: StereoNodeSettings) -> None:
        self._topics, self._settings = topics, settings
        self._bag = BagWriter(folder, {f'/{topic}': MESSAGES[topic][0] for topic in topics})

    @property
    def count(self) -> int:
        """How many frames are wholly written."""
        return self._bag.count

    def write(self, index: int, frame: StereoFrame, result: DepthFrame) -> None:
        """Add a pair's messages."""
        frame_id = self._settings.frame_id or frame.frame_id or PlayerSettings.frame_id
        outputs = Outputs(encode.header(frame.stamp, frame_id, for_bag), result, self._settings)
        self._bag.write(frame.stamp, {f'/{t}': MESSAGES[t][1](outputs) for t in self._topics})

    def close(self) -> None:
        """Write the index."""
        self._bag.close()


def _disparity(result: DepthFrame) -> np.ndarray:
    return masked(result.disparity, result.valid, np.nan)


def _write_ply(path: Path, result: DepthFrame) -> None:
    cloud = make_cloud(result.rig, result.disparity, result.valid, result.image)
    # Each point's twelve bytes of position, then its packed colour backwards.
    points = cloud[result.valid].view(np.uint8)[:, [*range(12), 14, 13, 12]]
    lines = [
        *('ply', 'format binary_little_endian 1.0', f'element vertex {len(points)}'),
        *(f'property float {axis}' for axis in 'xyz'),
        *(f'property uchar {colour}' for colour in ('red', 'green', 'blue')),
        'end_header\n',
    ]
    write_bytes(path, '\n'.join(lines).encode() + points.tobytes())


FILE_FORMATS: dict[str, tuple[str, Callable[[Path, DepthFrame], None]]] = {
    'png': ('.png', lambda path, result: write_kitti_disparity(path, _disparity(result))),
    'pfm': ('.pfm', lambda path, result: write_pfm(path, _disparity(result))),
    'depth': ('.depth.pfm', lambda path, result: write_pfm(path, result.depth)),
    'ply': ('.ply', _write_ply),
}


class FileSink:
    """A file for each pair and format, named as the left image or numbered."""

    def __init__(self, destination: Destination, formats: Sequence[str], dense: bool) -> None:
        """`dense` keeps invalid pixels in the disparity files, as benchmarks want."""
        self._destination, self._formats, self._dense = destination, formats, dense
        self.count = 0
        if not destination.is_file:
            start_file_list(destination.path)

    def write(self, index: int, frame: StereoFrame, result: DepthFrame) -> None:
        """Write a pair's files."""
        if not self.count and 'png' in self._formats and result.disparity_limits[1] > 256:
            _log.warning("KITTI's PNG has no value for 256 px or more; pfm keeps such pixels")
        for name in self._formats:
            suffix, write = FILE_FORMATS[name]
            path, shown = self._destination.path, result
            if self._dense and name in ('png', 'pfm'):
                shown = dataclasses.replace(result, valid=np.ones_like(result.valid))
            if self._destination.is_file:
                write(path, shown)
                continue
            write(file := path / f'{frame.name or f"{index:06}"}{suffix}', shown)
            list_file(file, frame.stamp)
        self.count += 1

    def close(self) -> None:
        """Do nothing, as each file is whole once it has its name."""


class VideoSink:
    """The left image above its disparity, at the size and the pace of the first frames."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._waiting: list[tuple[int, np.ndarray]] = []  # It takes two stamps to know the pace.
        self._video: cv2.VideoWriter | None = None
        self.count = 0

    def write(self, index: int, frame: StereoFrame, result: DepthFrame) -> None:
        """Add a pair's picture."""
        colours = colourise(result.disparity, result.valid, result.disparity_limits[1])
        self.add(frame.stamp, np.vstack([to_rgb(result.image), colours]))

    def add(self, stamp: int, rgb: np.ndarray) -> None:
        """Add any picture."""
        # OpenCV hides failed writes, and an MP4 file without its index does not play.
        if shutil.disk_usage(self._path.parent).free < _VIDEO_ROOM:
            raise StereoError(f'cannot write {self._path}: No space left on device')
        self._waiting.append((stamp, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)))
        if self._video or len(self._waiting) > 1:
            self._flush()

    def close(self) -> None:
        """Finish the file, and count the frames that reached it."""
        if self._waiting:
            self._flush()
        if self._video:
            self._video.release()
            sent, self.count = self.count, 0
            with capturing(self._path) as capture:
                while capture.grab():
                    self.count += 1
            if self.count < sent:
                raise StereoError(f'cannot write all of {self._path}; is the disk full?')

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not self._video:
            period, (height, width, _) = waiting[-1][0] - waiting[0][0], waiting[0][1].shape
            rate = round(
                SECOND / (period if SECOND / MAX_VIDEO_RATE <= period <= SECOND else PERIOD), 1
            )
            self._size = width + width % 2, height + height % 2  # The codec wants even sides.
            name, codec = str(self._path.absolute()), cv2.VideoWriter.fourcc(*'mp4v')
            video = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, rate, self._size)
            if not video.isOpened():
                raise StereoError(f'cannot write the video {self._path}')
            self._video = video
        for _, picture in waiting:
            self._video.write(cv2.resize(picture, self._size))
            self.count += 1
