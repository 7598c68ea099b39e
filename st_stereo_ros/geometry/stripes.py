"""Finds patterns that repeat exactly along a row.

They match equally well at every period, and the true match may lie beyond the range. The network
then picks one that is too far, and is sure of it.
"""

import cv2
import numpy as np

from st_stereo_ros import jit

ROWS, COLUMNS = 4, 8  # The cells of 4x4 px in a block.
BLOCK = 2 * COLUMNS  # Its width in samples of 2 px.
SPAN = 3  # Blocks in a window.
PERIODS = 4, 64  # In samples.
MISFIT = 0.12  # The share of a window's edges that may fail to repeat.
CONTRAST = 2  # The mean step, in grey levels, below which a window has no pattern.


def repeating_cells(half: np.ndarray) -> np.ndarray:
    """Take a uint8 image at half size with even sides; return the mask of its 2x2 cells."""
    height, width = half.shape
    whole = cv2.copyMakeBorder(half, 0, -height % (2 * ROWS), 0, 0, cv2.BORDER_REFLECT_101)
    rows = cv2.resize(whole, (width, len(whole) // (2 * ROWS)), interpolation=cv2.INTER_AREA)
    blocks = _repeating_blocks(np.diff(rows.astype(np.float32), append=rows[:, -1:]))
    return blocks.repeat(ROWS, 0).repeat(COLUMNS, 1)[: height // 2, : width // 2]


@jit.kernel(fastmath=True)
def _repeating_blocks(steps: np.ndarray) -> np.ndarray:
    height, width = steps.shape
    found = np.zeros((height, -(-width // BLOCK)), np.bool_)
    size = SPAN * BLOCK
    for y in range(height):
        for start in range(0, width - size - PERIODS[0], BLOCK):
            window, edges = steps[y, start : start + size], np.float32(0)
            for step in window:
                edges += abs(step)
            if edges < CONTRAST * size:
                continue
            for period in range(PERIODS[0], min(PERIODS[1], width - size - start) + 1):
                later, misfit = steps[y, start + period :], np.float32(0)
                for x in range(size):
                    misfit += abs(window[x] - later[x])
                if misfit < 2 * MISFIT * edges:
                    # One block more on each side covers the ends of the pattern.
                    first, last = start // BLOCK - 1, (start + period + size) // BLOCK + 1
                    found[y, max(first, 0) : last] = True
                    break
    return found
