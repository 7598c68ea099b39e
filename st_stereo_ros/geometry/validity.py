"""Which pixels of a dense disparity map may be published."""

import cv2
import numpy as np

from st_stereo_ros import jit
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


def textures(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return what `doubt_blank_regions` needs to know of a pair."""
    return *_texture(left, True), *_texture(right, False)


def doubt_blank_regions(
    seen: tuple[np.ndarray, ...], disparity: np.ndarray, confidence: np.ndarray
) -> None:
    """Zero the confidence, in place, where the images cannot have shown what the network says.

    That is wherever either view is blank or dark for 40 px around, on exact stripes, and
    wherever the left view has detail that its match lacks, as an obstacle nearer than the range
    has before a bare wall.
    """
    _doubt(*seen, np.ascontiguousarray(disparity), confidence)


@jit.kernel()
def _doubt(
    in_left: np.ndarray,
    detail: np.ndarray,
    in_right: np.ndarray,
    right_detail: np.ndarray,
    disparity: np.ndarray,
    confidence: np.ndarray,
) -> None:
    height, width = confidence.shape
    for y in range(len(detail)):
        for x in range(detail.shape[1]):
            shift = disparity[4 * y, 4 * x] / 4 + 0.5
            match = x - int(shift) if 0 <= shift <= x else 0
            most = DETAIL_RATIO * right_detail[y, match] + DETAIL_FLOOR
            if not (in_left[y, x] & in_right[y, match] & (detail[y, x] <= most)):
                for row in range(4 * y, min(4 * y + 4, height)):
                    for column in range(4 * x, min(4 * x + 4, width)):
                        confidence[row, column] = 0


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


def plausible_pixels(disparity: np.ndarray, disparity_range: int) -> np.ndarray:
    """Return the HxW mask of pixels that are inside the range and not in mid-air.

    Upsampling leaves pixels between a foreground and its background, which would fly in a point
    cloud. Such a pixel is nearer than one neighbour and farther than another, whereas the last
    true pixel of a surface has a step on one side only.
    """
    plausible = np.empty(disparity.shape, bool)
    high, low = np.empty((2, disparity.shape[1] + 2), np.float32)
    limit = np.float32(disparity_range - RANGE_MARGIN)
    _judge(np.ascontiguousarray(disparity), limit, high, low, plausible)
    return plausible


@jit.kernel()
def _judge(
    disparity: np.ndarray, limit: np.float32, high: np.ndarray, low: np.ndarray, valid: np.ndarray
) -> None:
    height, width = valid.shape
    for y in range(height):
        above, row, below = (
            disparity[max(y - 1, 0)],
            disparity[y],
            disparity[min(y + 1, height - 1)],
        )
        for x in range(width):
            high[x + 1] = max(above[x], row[x], below[x])
            low[x + 1] = min(above[x], row[x], below[x])
        high[0], high[-1], low[0], low[-1] = high[1], high[-2], low[1], low[-2]
        for x in range(width):
            here = row[x]
            rise = max(high[x], high[x + 1], high[x + 2]) - here
            fall = here - min(low[x], low[x + 1], low[x + 2])
            valid[y, x] = (
                (min(rise, fall) - np.float32(EDGE_SHARE) * here <= np.float32(EDGE_STEP))
                & (here >= np.float32(MIN_DISPARITY))
                & (here < limit)
                # A match left of the right image is only a guess.
                & (here <= np.float32(np.int32(x)))
            )


def confident_pixels(confidence: np.ndarray, threshold: float) -> np.ndarray:
    """Return the HxW mask of pixels that are sure enough, for where they lie."""
    cells = np.ascontiguousarray(confidence[::4, ::4])
    large, rims = _large_regions(cells >= threshold), _hopeless_rims(cells, threshold)
    least = np.array([np.inf, np.inf, threshold, max(SURE, threshold)], np.float32)
    confident, row = np.empty(confidence.shape, bool), np.empty(confidence.shape[1], np.float32)
    _compare(np.ascontiguousarray(confidence), 2 * large + rims, least, row, confident)
    return confident


@jit.kernel()
def _compare(
    pixels: np.ndarray, kinds: np.ndarray, least: np.ndarray, row: np.ndarray, enough: np.ndarray
) -> None:
    for y in range(len(pixels)):
        if y % 4 == 0:
            for x in range(len(row)):
                row[x] = least[kinds[y >> 2, x >> 2]]
        for x in range(len(row)):
            enough[y, x] = pixels[y, x] >= row[x]


def _large_regions(confident: np.ndarray) -> np.ndarray:
    """Return the cells in or just before confident regions, less small islands of them.

    Where nothing truly matches, as on an object beyond the range, some spots match by chance.
    """
    _, regions = cv2.connectedComponents(confident.view(np.uint8), connectivity=4)
    regions = regions.astype(np.intp)
    large = np.bincount(regions.ravel()) >= min(ISLAND_CELLS, confident.size // 8)
    large[0] = False
    inside = large.view(np.uint8).take(regions)
    return cv2.dilate(inside, np.ones((2, 2), np.uint8), anchor=(0, 0))


def _hopeless_rims(confidence: np.ndarray, threshold: float) -> np.ndarray:
    """Return the cells around patches that match nothing, over which the background spreads."""
    hopeless = (confidence < min(HOPELESS, threshold)).view(np.uint8)
    cores = cv2.erode(hopeless, np.ones((CORE,) * 2, np.uint8))
    return cv2.dilate(cores, np.ones((CORE + 2 * RIM,) * 2, np.uint8))
