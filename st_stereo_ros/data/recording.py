"""What every source of stereo video provides."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from st_stereo_ros.geometry.calibration import StereoCalibration


@dataclasses.dataclass(frozen=True)
class StereoFrame:
    """A pair of uint8 images, each HxW or HxWx3 RGB."""

    stamp: int  # Nanoseconds.
    left: np.ndarray
    right: np.ndarray
    calibration: StereoCalibration


Recording = Iterable[StereoFrame]  # It can be gone through any number of times.
