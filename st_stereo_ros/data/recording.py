"""What every source of stereo video provides."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import StereoCalibration
from st_stereo_ros.geometry.rig import StereoRig

SECOND = 1_000_000_000
PERIOD = 100_000_000  # Nanoseconds between frames that come without times.
# Stands in where there is no calibration. It gives disparity, and depth that means nothing.
UNCALIBRATED = StereoCalibration.from_rig(StereoRig(1.0, 1.0, 0.0, 0.0, 1.0))


@dataclasses.dataclass(frozen=True)
class StereoFrame:
    """A pair of uint8 images, each HxW or HxWx3 RGB."""

    stamp: int  # Nanoseconds.
    left: np.ndarray
    right: np.ndarray
    calibration: StereoCalibration
    name: str = ''  # The left image's file name without its suffix, if it has one.
    frame_id: str = ''  # The left image's, if it has one.


Recording = Iterable[StereoFrame]  # It can be gone through any number of times.


class Source(abc.ABC):
    """A recording on disk.

    Attributes:
        paths: The files and folders that it reads images from.
        count: How many pairs to expect.
        why_uncalibrated: Why its frames are `UNCALIBRATED`; empty if they are not.
        raw: Whether its images need rectifying, or None if it does not say.
        unpaired: How many images the last pass left out for want of a partner.
        unreadable: How many pairs the last pass left out as malformed.
    """

    paths: tuple[Path, ...]
    count: int
    why_uncalibrated = ''
    raw: bool | None = None
    unpaired = 0
    unreadable = 0

    def require_calibration(self) -> None:
        """Refuse a recording that cannot give metres."""
        if self.why_uncalibrated:
            raise StereoError(f'{self.why_uncalibrated}; give a calibration file')

    @abc.abstractmethod
    def __iter__(self) -> Iterator[StereoFrame]:
        """Read frames as they are asked for."""
