"""Point clouds in the left optical frame: float32 x, y, z and a packed colour."""

import numpy as np

from st_stereo_ros import jit
from st_stereo_ros.geometry.images import to_rgb
from st_stereo_ros.geometry.rig import StereoRig

_FAR = 1 << 62  # The key of a point that is out of range.


def make_cloud(
    rig: StereoRig,
    disparity: np.ndarray,
    valid: np.ndarray,
    image: np.ndarray,
    cloud: np.ndarray | None = None,
) -> np.ndarray:
    """Return the HxWx4 points, in `cloud` if given. A pixel that is not valid is NaN."""
    height, width = valid.shape
    across = ((np.arange(width) - rig.cx) / rig.fx).astype(np.float32)
    down = ((np.arange(height) - rig.cy) / rig.fy).astype(np.float32)
    cloud = np.empty((height, width, 4), np.float32) if cloud is None else cloud
    reach, image = np.float32(rig.fx * rig.baseline), np.ascontiguousarray(to_rgb(image))
    words = cloud.view(np.uint32).reshape(height, -1)
    _fill(across, down, reach, disparity, valid, image.reshape(height, -1), words)
    return cloud


@jit.kernel(error_model='numpy')
def _fill(
    across: np.ndarray,
    down: np.ndarray,
    reach: np.float32,
    disparity: np.ndarray,
    valid: np.ndarray,
    image: np.ndarray,
    words: np.ndarray,
) -> None:
    for y in range(len(down)):
        slope, rgb, row = down[y], image[y], words[y]
        for x in range(len(across)):
            z = reach / disparity[y, x]
            z = z if valid[y, x] else np.float32(np.nan)
            row[4 * x] = np.float32(z * across[x]).view(np.uint32)
            row[4 * x + 1] = np.float32(z * slope).view(np.uint32)
            row[4 * x + 2] = np.float32(z).view(np.uint32)
            # With an alpha of 255, half of all colours would read as NaN, and be filtered out.
            row[4 * x + 3] = rgb[3 * x] << 16 | rgb[3 * x + 1] << 8 | rgb[3 * x + 2]


def thin_cloud(cloud: np.ndarray, voxel_size: float, max_range: float) -> np.ndarray:
    """Return Nx4: one measured point from each occupied voxel within `max_range` metres."""
    points = cloud.reshape(-1, 4)
    places, keys = np.empty((2, len(points)), np.int64)
    _voxel_keys(points.ravel(), np.float32(voxel_size), np.float32(max_range), keys)
    count = _drop_repeats(keys, np.full(4096, _FAR), places)
    return points.take(places[np.unique(keys[:count], return_index=True)[1]], 0)


@jit.kernel(error_model='numpy')
def _voxel_keys(
    numbers: np.ndarray, size: np.float32, reach: np.float32, keys: np.ndarray
) -> None:
    for n in range(len(keys)):
        x, y, z = numbers[4 * n], numbers[4 * n + 1], numbers[4 * n + 2]
        # The settings' limits keep each index within 20 bits.
        i, j, k = np.floor(x / size), np.floor(y / size), np.floor(z / size)
        key = (np.int32(i) << 42) + (np.int32(j) << 21) + np.int32(k)
        keys[n] = key if x * x + y * y + z * z <= reach * reach else _FAR


@jit.kernel()
def _drop_repeats(keys: np.ndarray, recent: np.ndarray, places: np.ndarray) -> int:
    """Move the keys that are in range and not `recent` to the front, and return their count.

    Forgetting some of the recent ones costs only a longer sort.
    """
    count = 0
    for place in range(len(keys)):
        key = keys[place]
        slot = ((key >> 42) + 1021 * (key >> 21) + 173 * key) & 4095
        if (recent[slot] != key) & (key != _FAR):
            recent[slot], places[count], keys[count] = key, place, key
            count += 1
    return count
