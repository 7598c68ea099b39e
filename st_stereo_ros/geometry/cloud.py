"""Point clouds as float32 arrays of x, y, z and a packed colour: 16 bytes a point."""

import cv2
import numpy as np

from st_stereo_ros.geometry.rig import StereoRig


def fill_cloud(rig: StereoRig, depth: np.ndarray, image: np.ndarray, cloud: np.ndarray) -> None:
    """Fill an HxWx4 cloud in the left optical frame. NaN depth gives a NaN point."""
    height, width = depth.shape
    across = ((np.arange(width) - rig.cx) / rig.fx).astype(np.float32)
    down = ((np.arange(height) - rig.cy) / rig.fy).astype(np.float32)
    colour = cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA if image.ndim == 2 else cv2.COLOR_RGB2BGRA)
    # With an alpha of 255, half of all colours would read as NaN, and filters would drop them.
    packed = (colour.view(np.uint32)[..., 0] & 0xFFFFFF).view(np.float32)
    cv2.merge([depth * across, depth * down[:, None], depth, packed], cloud)


def thin_cloud(cloud: np.ndarray, voxel_size: float, max_range: float) -> np.ndarray:
    """Return Nx4: one measured point from each occupied voxel within `max_range` metres."""
    points = cloud.reshape(-1, 4)
    points = points.compress(points[:, 2] <= max_range, 0)
    x, y, z = points[:, :3].T
    points = points.compress(x * x + y * y + z * z <= max_range**2, 0)
    # The settings' limits keep each index within 20 bits.
    cells = np.floor(points[:, :3].T / np.float32(voxel_size)).astype(np.int64)
    keys = (cells[0] << 42) + (cells[1] << 21) + cells[2]
    # Neighbours in a row mostly share a voxel, and dropping them first shortens the sort.
    starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    return points[starts[np.unique(keys[starts], return_index=True)[1]]]
