"""A recording at a higher frame rate, as images, a video or a bag."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from st_stereo_ros.data.footage import Footage
from st_stereo_ros.data.images import write_image
from st_stereo_ros.data.recording import SECOND, UNCALIBRATED, StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import to_rgb
from st_stereo_ros.messages import encode
from st_stereo_ros.messages.types import for_bag
from st_stereo_ros.offline.bag_writer import BagWriter
from st_stereo_ros.offline.destination import Destination, list_file, start_file_list
from st_stereo_ros.offline.sinks import MAX_VIDEO_RATE, VideoSink
from st_stereo_ros.offline.transfer import Sink, transfer
from st_stereo_ros.stream.interpolator import FrameInterpolator
from st_stereo_ros.stream.stamps import follows, stamps_between

_Frames = list[tuple[int, np.ndarray]]  # Stamps and images.
_IMAGE, _INFO = '/image_interpolated', '/camera_info_interpolated'


def interpolate_footage(
    source: Footage,
    interpolator: FrameInterpolator,
    destination: Destination,
    factor: int,
    slow_motion: bool = False,
) -> str:
    """Write a video to a file; or to a folder, a bag's topic as a bag and all else as images.

    In `slow_motion` the frames come at the input's rate. Errors are those of `transfer`.
    """
    previous: StereoFrame | None = None
    origin: int | None = None

    def work(frame: StereoFrame) -> _Frames:
        nonlocal previous, origin
        first, previous, frames = previous, frame, []
        origin = frame.stamp if origin is None else origin
        if (
            first
            and (source.period or follows(first.stamp, frame.stamp))
            and first.left.shape == frame.left.shape
            and (stamps := stamps_between(first.stamp, frame.stamp, factor))
        ):
            interval = interpolator.prepare(first.left, frame.left)
            frames = [(stamp, interval(time).image) for stamp, time in stamps.items()]
        stretch = factor if slow_motion else 1
        frames.append((frame.stamp, frame.left))
        return [(origin + (stamp - origin) * stretch, image) for stamp, image in frames]

    sink: Callable[[Path], Sink] = _Images if source.period else _Bag
    if destination.is_file:
        sink = _Video
        if source.period and not slow_motion and SECOND * factor > MAX_VIDEO_RATE * source.period:
            raise StereoError(
                f'a video holds up to {MAX_VIDEO_RATE} frames a second; lower --factor, or add '
                '--slow-motion'
            )
    return transfer(
        source, work, destination, [functools.partial(sink, destination.path)], 'frame'
    )


class _Images:
    def __init__(self, folder: Path) -> None:
        self._folder, self.count = folder, 0
        start_file_list(folder)

    def write(self, index: int, frame: StereoFrame, result: _Frames) -> None:
        for stamp, image in result:
            write_image(file := self._folder / f'{self.count:06}.png', image)
            list_file(file, stamp)
            self.count += 1

    def close(self) -> None:
        """Do nothing, as each file is whole once it has its name."""


class _Video(VideoSink):
    def write(self, index: int, frame: StereoFrame, result: _Frames) -> None:  # type: ignore[override]
        for stamp, image in result:
            self.add(stamp, to_rgb(image))


class _Bag(BagWriter):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, {_IMAGE: encode.IMAGE, _INFO: encode.CAMERA_INFO})

    def write(self, index: int, frame: StereoFrame, result: _Frames) -> None:  # type: ignore[override]
        for stamp, image in result:
            header = encode.header(stamp, frame.frame_id, for_bag)
            messages = {}
            if frame.calibration is not UNCALIBRATED:
                messages[_INFO] = encode.camera_info(header, frame.calibration.left)
            super().write(stamp, messages | {_IMAGE: encode.image(header, image)})
