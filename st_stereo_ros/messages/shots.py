"""The messages of one instant, and those of the instants between two."""

import copy
import dataclasses
from typing import Any

import numpy as np

from st_stereo_ros.errors import StereoError
from st_stereo_ros.messages import decode, encode
from st_stereo_ros.stream.interpolator import FrameInterpolator, Interval
from st_stereo_ros.stream.stamps import follows


@dataclasses.dataclass(frozen=True)
class Shot:
    """Each camera's image and CameraInfo (or None), and perhaps the first one's disparity."""

    images: list[Any]
    infos: list[Any]
    disparity: Any = None

    @property
    def stamp(self) -> int:
        """The first camera's stamp."""
        return decode.stamp(self.images[0])

    def continues(self, earlier: 'Shot') -> bool:
        """Return whether this is the next shot of the same cameras, set up the same way."""
        return follows(earlier.stamp, self.stamp) and earlier._setup() == self._setup()

    def _setup(self) -> list:
        fields = ('height', 'width', 'encoding', 'format', 'f', 't')
        return [
            *([getattr(m, name, None) for name in fields] for m in (*self.images, self.disparity)),
            *(image.header.frame_id for image in self.images),
        ]


def restamped(message: Any, stamp: int) -> Any:
    """Return a copy of an rclpy message with another stamp."""
    message = copy.deepcopy(message)
    message.header.stamp = encode.time(stamp)
    return message


class ShotInterpolator:
    """Makes the messages between the shots of one stream."""

    def __init__(self, interpolator: FrameInterpolator, cameras: int) -> None:
        self._interpolator = interpolator
        self._decoders = [decode.PairDecoder() for _ in range(cameras)]
        self._intervals: list[Interval] = []

    def original(self, shot: Shot) -> Shot:
        """Return a shot as it is, but for decoding what is compressed."""
        images = [
            each if hasattr(each, 'encoding') else encode.image(each.header, read(each, each)[0])
            for each, read in zip(shot.images, self._decoders, strict=True)
        ]
        if shot.disparity is not None:
            size = decode.disparity(shot.disparity).shape
            if size != (images[0].height, images[0].width):
                raise StereoError('the disparity and the left image differ in size')
        return dataclasses.replace(shot, images=images)

    def prepare(self, first: Shot, second: Shot) -> None:
        """Choose the two shots for `between`. `original` must have made them."""
        self._last, self._intervals = second, []
        known = first.disparity and [decode.disparity(s.disparity) for s in (first, second)]
        for read, *messages in zip(self._decoders, first.images, second.images, strict=True):
            self._intervals.append(self._interpolator.prepare(*read(*messages), disparity=known))
            known = None  # It belongs to the left view.
        if any(interval.cut for interval in self._intervals):
            for interval in self._intervals:
                interval.cut = True

    def between(self, stamp: int, time: float) -> Shot:
        """Return the shot at a time from 0 to 1, with this stamp on every message."""
        last, frames = self._last, [interval(time) for interval in self._intervals]
        images = [
            encode.image_like(
                encode.header(stamp, like.header.frame_id), frame.image, like, d.bits
            )
            for frame, like, d in zip(frames, last.images, self._decoders, strict=True)
        ]
        if (values := frames[0].disparity) is None:
            return Shot(images, last.infos)
        disparity = copy.copy(last.disparity)
        disparity.header = encode.header(stamp, disparity.header.frame_id)
        invalid = np.float32(min(disparity.min_disparity, 0) - 1)
        pixels = np.where(values >= disparity.min_disparity, values, invalid)
        disparity.image = encode.image(disparity.header, pixels)
        return Shot(images, last.infos, disparity)
