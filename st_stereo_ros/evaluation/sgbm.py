"""The classical peer: OpenCV's fastest semi-global mode, tuned."""

import cv2
import numpy as np

from st_stereo_ros.geometry.images import to_grey


class TunedSgbm:
    """Three-way SGBM on images padded at the left, so that it answers in every column."""

    def __init__(self, disparity_range: int = 192) -> None:
        self._range = disparity_range
        self._matcher = cv2.StereoSGBM.create(
            numDisparities=disparity_range,
            blockSize=5,
            P1=200,
            P2=800,
            disp12MaxDiff=1,
            preFilterCap=63,
            uniquenessRatio=10,
            speckleWindowSize=100,
            speckleRange=2,
            mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
        )

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the float32 disparity of uint8 images, negative in holes."""
        left, right = (
            cv2.copyMakeBorder(to_grey(image), 0, 0, self._range, 0, cv2.BORDER_REPLICATE)
            for image in (left, right)
        )
        return self._matcher.compute(left, right)[:, self._range :] / np.float32(16)


def fill_holes(disparity: np.ndarray) -> np.ndarray:
    """Give each hole the smaller of the nearest valid values in its row, or else zero."""

    def from_left(values: np.ndarray) -> np.ndarray:
        source = np.maximum.accumulate((values >= 0) * np.arange(values.shape[1]), axis=1)
        carried = np.take_along_axis(values, source, 1)
        return np.where(carried >= 0, carried, np.inf)

    filled = np.minimum(from_left(disparity), from_left(disparity[:, ::-1])[:, ::-1])
    return np.where(np.isfinite(filled), filled, 0).astype(np.float32)
