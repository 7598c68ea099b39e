"""Checks, from the pictures alone, that a pair is rectified and the right way round.

A network gives a plausible map for any pair, so these faults must be found apart from it.
"""

import cv2
import numpy as np

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import to_grey

_WIDTH = 640  # Larger images are shrunk by a whole factor to about this.
_MIN_MATCHES = 25
_MAX_TILT = 0.15  # Of the image's height.
_ROW_TOLERANCE = 1.5  # In pixels of the shrunk image, as corners lie on whole ones.


def check_alignment(left: np.ndarray, right: np.ndarray, centre_offset: float) -> bool:
    """Match corners without regard to rows; return whether there were enough to judge by.

    Raises:
        StereoError: If the images are swapped or not rectified.
    """
    shrink = max(round(left.shape[1] / _WIDTH), 1)
    if min(left.shape[:2]) < 64 * shrink:
        return False
    detector = cv2.ORB.create(500, nlevels=1, edgeThreshold=16, fastThreshold=10)
    (corners, looks), (others, other_looks) = (
        detector.detectAndCompute(
            cv2.resize(
                to_grey(i), None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA
            ),
            None,
        )
        for i in (left, right)
    )
    if min(len(corners), len(others)) < _MIN_MATCHES:
        return False
    shifts = [
        np.subtract(corners[best.queryIdx].pt, others[best.trainIdx].pt)
        for best, second in cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(looks, other_looks, 2)
        if best.distance < min(0.7 * second.distance, 50)
    ]
    # False matches, which are all there is between unrelated views, land on any row.
    plausible = [shift for shift in shifts if abs(shift[1]) * shrink < _MAX_TILT * len(left)]
    if len(plausible) < max(_MIN_MATCHES, 0.7 * len(shifts)):
        return False
    across, down = np.transpose(plausible)
    level = np.abs(down) <= _ROW_TOLERANCE
    if level.mean() < 0.5:
        rows = np.median(abs(down)) * shrink
        raise StereoError(
            f'the images are not rectified: matching corners are {rows:.0f} rows apart; '
            'use the rectified topics, set rectify to true, or calibrate again'
        )
    disparity = across[level] - centre_offset / shrink
    if (disparity < -1.5).sum() > 0.25 * len(disparity) + 3 * (disparity > 1.5).sum():
        raise StereoError(
            'left and right are swapped: matching corners have negative disparity; exchange the '
            'two image topics'
        )
    return True
