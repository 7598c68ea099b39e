"""Which pixels of a dense disparity map may be published."""

import cv2
import numpy as np

from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.geometry.stripes import repeating_cells

MIN_DISPARITY = 0.5  # Below this, the error of a match is as large as the disparity itself.
EDGE_STEP = 1.0  # Pixels of disparity between neighbours that always count as one surface.
EDGE_SHARE = 0.03  # The same, as a share of the disparity.
ISLAND_CELLS = 48  # Of 4x4 px.
TEXTURE_STEP = 2  # Grey levels between neighbouring cells that count as an edge.
TEXTURE_WINDOW = (21, 21)  # In such cells.
TEXTURE_SHARE = 0.025  # One edge through the window gives twice this; a hot pixel far less.
DARK = 6  # The mean grey level over that window below which there is only noise to match.
DETAIL_WINDOW = (5, 5)
DETAIL_RATIO, DETAIL_FLOOR = 6, 8  # Of variances. Twice the exposure gives a ratio of four.
HOPELESS = 0.25  # A confidence that says that nothing matches.
CORE, RIM = 3, 2  # The side of such a patch that counts, and the cells around it that go too.
SURE = 0.95  # What stays even in such a rim, so that a pole before a blank wall is kept.
RANGE_MARGIN = 6  # A match this near the end of the search may be the flank of one beyond it.


def doubt_blank_regions(
    left: np.ndarray, right: np.ndarray, disparity: np.ndarray, confidence: np.ndarray
) -> None:
    """Zero the confidence, in place, where the images cannot have shown what the network says.

    That is wherever either view is blank or dark for 40 px around, on exact stripes, and
    wherever the left view has detail that its match lacks, as an obstacle nearer than the range
    has before a bare wall.
    """
    (in_left, detail), (in_right, right_detail) = _texture(left, True), _texture(right, False)
    columns = np.arange(in_left.shape[1]) - (disparity[::4, ::4] / 4 + 0.5).astype(np.intp)
    matches = np.maximum(columns, 0) + np.arange(0, columns.size, columns.shape[1])[:, None]
    measured = in_left & in_right.take(matches)
    measured &= detail <= DETAIL_RATIO * right_detail.take(matches) + DETAIL_FLOOR
    if not measured.all():
        np.copyto(confidence, 0, where=_to_pixels(~measured, confidence.shape))


def _texture(image: np.ndarray, stripes: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each 4x4 cell, whether there is anything to match around, and local variance."""
    height, width = image.shape[:2]
    whole = cv2.copyMakeBorder(to_grey(image), 0, -height % 4, 0, -width % 4, cv2.BORDER_REPLICATE)
    samples = np.ascontiguousarray(whole[::4, ::4])
    steps = cv2.morphologyEx(samples, cv2.MORPH_GRADIENT, np.ones((1, 2), np.uint8)) > TEXTURE_STEP
    usable = cv2.blur(steps.astype(np.float32), TEXTURE_WINDOW) >= TEXTURE_SHARE
    usable &= cv2.blur(samples, TEXTURE_WINDOW) >= DARK
    half = _halve(whole)
    if stripes:
        usable &= ~repeating_cells(half)
    cells = _halve(half).astype(np.float32)
    cells -= cv2.blur(cells, DETAIL_WINDOW)
    return usable, cv2.blur(cells * cells, DETAIL_WINDOW)


def _halve(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _to_pixels(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # Four equal bytes are one number, which is far quicker than repeating along a row.
    rows = (cells.astype(np.uint32) * 0x01010101).view(bool)
    return rows.repeat(4, 0)[: shape[0], : shape[1]]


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
    cv2.scaleAdd(disparity, -EDGE_SHARE, above, above)
    valid = above <= EDGE_STEP
    valid &= _trusted(confidence, threshold)
    valid &= disparity >= MIN_DISPARITY
    valid &= disparity < disparity_range - RANGE_MARGIN
    # A pixel whose match would lie left of the right image was not measured, only guessed.
    columns = np.arange(min(disparity_range, disparity.shape[1]), dtype=np.float32)
    valid[:, : len(columns)] &= disparity[:, : len(columns)] <= columns
    return valid


def _trusted(confidence: np.ndarray, threshold: float) -> np.ndarray:
    """Return the confident pixels, less small islands of them and the rims of hopeless patches.

    Where nothing truly matches, as on an object beyond the range, some spots match by chance, and
    the background's depth spreads over the outline.
    """
    confident = confidence >= threshold
    cells = np.ascontiguousarray(confident[::4, ::4]).view(np.uint8)
    _, regions = cv2.connectedComponents(cells, connectivity=4)
    large = np.bincount(regions.ravel()) >= min(ISLAND_CELLS, cells.size // 8)
    large[0] = False
    near_large = cv2.dilate(
        large.view(np.uint8).take(regions.astype(np.intp)),
        np.ones((2, 2), np.uint8),
        anchor=(0, 0),
    )
    hopeless = (confidence[::4, ::4] < min(HOPELESS, threshold)).view(np.uint8)
    cores = cv2.erode(hopeless, np.ones((CORE,) * 2, np.uint8))
    rims = cv2.dilate(cores, np.ones((CORE + 2 * RIM,) * 2, np.uint8))
    confident &= _to_pixels(near_large, confident.shape)
    confident &= _to_pixels(rims == 0, confident.shape) | (confidence >= SURE)
    return confident
