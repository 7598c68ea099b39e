"""Point clouds as float32 arrays of x, y, z and a packed colour: 16 bytes a point."""

import math

import numpy as np

from st_stereo_ros import jit
from st_stereo_ros.geometry.rig import StereoRig


def make_cloud(
    rig: StereoRig, disparity: np.ndarray, valid: np.ndarray, image: np.ndarray
) -> np.ndarray:
    """Return the HxWx4 cloud in the left optical frame. A pixel that is not valid is NaN."""
    height, width = valid.shape
    across = ((np.arange(width) - rig.cx) / rig.fx).astype(np.float32)
    down = ((np.arange(height) - rig.cy) / rig.fy).astype(np.float32)
    cloud, image = (
        np.empty((height, width, 4), np.float32),
        np.ascontiguousarray(np.atleast_3d(image)),
    )
    _fill(
        across,
        down,
        np.float32(rig.fx * rig.baseline),
        disparity,
        valid,
        image,
        cloud,
        cloud.view(np.uint32),
    )
    return cloud


@jit.kernel(error_model='numpy')
def _fill(
    across: np.ndarray,
    down: np.ndarray,
    reach: np.float32,
    disparity: np.ndarray,
    valid: np.ndarray,
    image: np.ndarray,
    cloud: np.ndarray,
    words: np.ndarray,
) -> None:
    green, blue = image.shape[2] // 2, image.shape[2] - 1
    for y in range(len(down)):
        for x in range(len(across)):
            z = reach / disparity[y, x] if valid[y, x] else np.float32(np.nan)
            cloud[y, x, 0], cloud[y, x, 1], cloud[y, x, 2] = z * across[x], z * down[y], z
            # With an alpha of 255, half of all colours would read as NaN, and be filtered out.
            words[y, x, 3] = image[y, x, 0] << 16 | image[y, x, green] << 8 | image[y, x, blue]


def thin_cloud(cloud: np.ndarray, voxel_size: float, max_range: float) -> np.ndarray:
    """Return Nx4: one measured point from each occupied voxel within `max_range` metres."""
    points = cloud.reshape(-1, 4)
    places, keys = _voxel_entries(points, np.float32(voxel_size), np.float32(max_range))
    return points[places[np.unique(keys, return_index=True)[1]]]


@jit.kernel(error_model='numpy')
def _voxel_entries(
    points: np.ndarray, voxel_size: np.float32, max_range: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Return the places and voxels of points in range, less most that share a voxel."""
    places, keys, count = np.empty(len(points), np.int64), np.empty(len(points), np.int64), 0
    recent = np.full(4096, 1 << 62)  # Forgetting some costs only a longer sort.
    for place in range(len(points)):
        x, y, z = points[place, 0], points[place, 1], points[place, 2]
        if x * x + y * y + z * z <= max_range * max_range:
            # The settings' limits keep each index within 20 bits.
            i, j, k = (
                math.floor(x / voxel_size),
                math.floor(y / voxel_size),
                math.floor(z / voxel_size),
            )
            key, slot = (i << 42) + (j << 21) + k, (i + 1021 * j + 173 * k) & 4095
            if recent[slot] != key:
                recent[slot], places[count], keys[count] = key, place, key
                count += 1
    return places[:count], keys[:count]
