"""Which pixels of a dense disparity map may be published."""

import cv2
import numpy as np

from st_stereo_ros.geometry.images import to_grey

MIN_DISPARITY = 0.5  # Below this, the error of a match is as large as the disparity itself.
_EDGE_STEP = 1.0  # Pixels of disparity between neighbours that always count as one surface.
_EDGE_SHARE = 0.03  # The same, as a share of the disparity.
_ISLAND_CELLS = 48  # Of 4x4 px.
_TEXTURE_WINDOW = (21, 21)  # In such cells.
_TEXTURE_SHARE = 0.025  # One edge through the window gives twice this; a hot pixel far less.
RANGE_MARGIN = 6  # A match this near the end of the search may be the flank of one beyond it.


def doubt_blank_regions(
    left: np.ndarray, right: np.ndarray, disparity: np.ndarray, confidence: np.ndarray
) -> None:
    """Zero the confidence, in place, wherever either view has no texture for 40 px around.

    There the network can only guess, and on a perfectly flat image it may guess confidently.
    """
    in_left, in_right = _textured(left), _textured(right)
    columns = np.arange(in_left.shape[1]) - (disparity[::4, ::4] / 4).astype(np.intp)
    measured = in_left & np.take_along_axis(in_right, np.maximum(columns, 0), 1)
    if not measured.all():
        np.copyto(confidence, 0, where=_to_pixels(~measured, confidence.shape))


def _textured(image: np.ndarray) -> np.ndarray:
    cells = to_grey(np.ascontiguousarray(image[::4, ::4]))
    steps = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((1, 2), np.uint8)) > 2
    return cv2.blur(steps.astype(np.float32), _TEXTURE_WINDOW) >= _TEXTURE_SHARE


def _to_pixels(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cells.repeat(4, 1).repeat(4, 0)[: shape[0], : shape[1]].view(bool)


def valid_pixels(
    disparity: np.ndarray, confidence: np.ndarray, threshold: float, disparity_range: int
) -> np.ndarray:
    """Return the HxW mask of confident pixels that are inside the range and not in mid-air.

    Upsampling leaves pixels between a foreground and its background, which would fly in a point
    cloud. Such a pixel is nearer than one neighbour and farther than another, whereas the last
    true pixel of a surface has a step on one side only.
    """
    window = np.ones((3, 3), np.uint8)
    above, below = cv2.dilate(disparity, window), cv2.erode(disparity, window)
    cv2.subtract(above, disparity, above)
    cv2.subtract(disparity, below, below)
    cv2.min(above, below, above)
    cv2.scaleAdd(disparity, -_EDGE_SHARE, above, above)
    valid = above <= _EDGE_STEP
    valid &= _trusted(confidence, threshold)
    valid &= disparity >= MIN_DISPARITY
    valid &= disparity < disparity_range - RANGE_MARGIN
    # A pixel whose match would lie left of the right image was not measured, only guessed.
    columns = np.arange(min(disparity_range, disparity.shape[1]), dtype=np.float32)
    valid[:, : len(columns)] &= disparity[:, : len(columns)] <= columns
    return valid


def _trusted(confidence: np.ndarray, threshold: float) -> np.ndarray:
    """Return the confident pixels, less small islands of them amid doubt.

    Where nothing truly matches, as on an object beyond the range, some spots match by chance.
    """
    confident = confidence >= threshold
    cells = np.ascontiguousarray(confident[::4, ::4]).view(np.uint8)
    _, regions = cv2.connectedComponents(cells, connectivity=4)
    large = np.bincount(regions.ravel()) >= min(_ISLAND_CELLS, cells.size // 8)
    large[0] = False
    near_large = cv2.dilate(
        large.view(np.uint8).take(regions.astype(np.intp)),
        np.ones((2, 2), np.uint8),
        anchor=(0, 0),
    )
    return confident & _to_pixels(near_large, confident.shape)
