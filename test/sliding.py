"""A picture whose motion is known."""

import cv2
import numpy as np


def sliding(shift, seed=0):
    """Return a 90x60 view of a texture that has moved `shift` px to the left."""
    cells = np.random.default_rng(seed).integers(20, 236, (10, 25, 3), np.uint8)
    return cv2.resize(cells, (150, 60), interpolation=cv2.INTER_CUBIC)[
        :, shift : shift + 90
    ].copy()
