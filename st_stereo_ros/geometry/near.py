"""Finds things that are nearer than the network searches.

The network has no answer there, and a costmap would take that for free space. Such things are
large in the image, so a classical matcher on thumbnails finds them at little cost.
"""

import cv2
import numpy as np

from st_stereo_ros.geometry.images import to_grey

_WIDTH = 160
_DISPARITIES = 96  # So the search reaches about 0.6 of the image's width.
_MIN_SHARE = 0.015  # Of the image; smaller patches are false matches.


def match_thumbnails(left: np.ndarray, right: np.ndarray, limit: float) -> np.ndarray | None:
    """Return the small mask of what matches at over `limit` px, or None if nothing can."""
    height, width = left.shape[:2]
    shrink = _shrink(width)
    size = width // shrink, height // shrink
    if min(size) < 16 or limit >= _DISPARITIES * shrink:
        return None
    left, right = (_thumbnail(image, size, shrink) for image in (left, right))
    matcher = cv2.StereoSGBM.create(
        numDisparities=_DISPARITIES,
        blockSize=5,
        P1=200,
        P2=800,
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=25,
        speckleWindowSize=round(_MIN_SHARE * size[0] * size[1]),
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    disparity = matcher.compute(left, right)[:, _DISPARITIES:] / 16
    near = (disparity * shrink > limit) & (disparity <= np.arange(size[0]))
    return near if near.mean() >= _MIN_SHARE else None


def find_too_close(near: np.ndarray, valid: np.ndarray) -> np.ndarray | None:
    """Return the HxW mask of the large surfaces in `near`, or None if there are none.

    A surface that is mostly `valid` has been measured by the network, which is then believed.
    """
    (height, width), size = valid.shape, near.shape[::-1]
    shrink = _shrink(width)
    count, patches = cv2.connectedComponents(near.astype(np.uint8))
    area = np.bincount(patches.ravel(), minlength=count)
    measured = np.bincount(
        patches.ravel(), valid[::shrink, ::shrink][: size[1], : size[0]].ravel()
    )
    believed = (area >= _MIN_SHARE * near.size) & (measured < 0.5 * area)
    believed[0] = False
    if not believed.any():
        return None
    # One cell more covers the rim, onto which the network spreads the background.
    mask = cv2.dilate(
        believed[patches.astype(np.intp)].astype(np.uint8), np.ones((3, 3), np.uint8)
    )
    return cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def _shrink(width: int) -> int:
    return max(round(width / _WIDTH), 1)


def _thumbnail(image: np.ndarray, size: tuple[int, int], shrink: int) -> np.ndarray:
    whole = to_grey(image)[: size[1] * shrink, : size[0] * shrink]  # Whole factors are fast.
    small = cv2.resize(whole, size, interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(small, 0, 0, _DISPARITIES, 0, cv2.BORDER_REPLICATE)
