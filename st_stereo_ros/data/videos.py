"""Videos with the left view in the left half and the right view in the right half."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2

from st_stereo_ros.data.calibration_files import GivenCalibration
from st_stereo_ros.data.recording import PERIOD, SECOND, UNCALIBRATED, Source, StereoFrame
from st_stereo_ros.errors import StereoError

VIDEO_SUFFIXES = ('.mp4', '.mkv', '.avi', '.mov', '.m4v', '.webm')


@contextlib.contextmanager
def capturing(path: Path) -> Iterator[cv2.VideoCapture]:
    """Open a video file. An absolute path is never taken for an address."""
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened():
            raise StereoError(f'{path} is not a readable video')
        yield capture
    finally:
        capture.release()


class SideBySideVideo(Source):
    """Splits each frame down the middle. Stamps are the video's own, from 1 s."""

    def __init__(self, path: Path, given: GivenCalibration | None = None) -> None:
        self.paths, self._given = (path,), given
        self.why_uncalibrated = '' if given else 'a video holds no calibration'
        with capturing(path) as capture:
            self.count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
            rate, width = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_WIDTH)
        if width % 2:
            raise StereoError(f'{path} is {width:.0f} px wide, so it has no two equal halves')
        self._period = round(SECOND / rate) if rate > 0 else PERIOD

    def __iter__(self) -> Iterator[StereoFrame]:
        time = -self._period
        with capturing(self.paths[0]) as capture:
            for index in itertools.count():
                read, both = capture.read()
                if not read:
                    # Some files only estimate their count, from their duration.
                    if index < self.count and time < (self.count - 2.5) * self._period:
                        raise StereoError(
                            f'{self.paths[0]} is cut short or damaged: it ends after {index} of '
                            f'{self.count} frames'
                        )
                    return
                stated = round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
                time = stated if stated > time else time + self._period
                half = both.shape[1] // 2
                left, right = (
                    cv2.cvtColor(view, cv2.COLOR_BGR2RGB)
                    for view in (both[:, :half], both[:, half:])
                )
                calibration = self._given(left) if self._given else UNCALIBRATED
                yield StereoFrame(SECOND + time, left, right, calibration)
