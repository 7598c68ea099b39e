"""Which pixels of a dense disparity map may be published."""

import cv2
import numpy as np

MIN_DISPARITY = 0.5  # Below this, the error of a match is as large as the disparity itself.
_EDGE_STEP = 1.0  # Pixels of disparity between neighbours that always count as one surface.
_EDGE_SHARE = 0.03  # The same, as a share of the disparity.
_ISLAND_CELLS = 48  # Of 4x4 px.
RANGE_MARGIN = 6  # A match this near the end of the search may be the flank of one beyond it.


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
    support = cv2.resize(near_large, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    return confident & support[: confident.shape[0], : confident.shape[1]].view(bool)
