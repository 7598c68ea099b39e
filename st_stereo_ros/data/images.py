"""Image and disparity files."""

import re
from pathlib import Path

import cv2
import numpy as np

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import write_bytes

IMAGE_SUFFIXES = ('.png', '.jpg', '.jpeg', '.bmp', '.pgm', '.ppm', '.tif', '.tiff', '.webp')


def _decode(path: Path, flags: int) -> np.ndarray:
    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, flags) if data.size else None
    if image is None:
        raise StereoError(f'{path} is not a readable image')
    return image


def read_image(path: Path) -> np.ndarray:
    """Return a uint8 image: HxW if the file is grey, otherwise HxWx3 RGB."""
    image = _decode(path, cv2.IMREAD_ANYCOLOR)
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def write_image(path: Path, image: np.ndarray) -> None:
    """Write HxW grey or HxWx3 RGB, in 8 or 16 bits, as a PNG file."""
    stored = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    write_bytes(path, cv2.imencode('.png', stored)[1].data)


def write_kitti_disparity(path: Path, disparity: np.ndarray) -> None:
    """Write a 16-bit KITTI PNG. NaN, and what it cannot hold (256 px or more), become "none"."""
    stored = np.rint(disparity * 256)
    write_image(path, np.where(stored < 65536, stored.clip(min=1), 0).astype(np.uint16))


def write_pfm(path: Path, values: np.ndarray) -> None:
    """Write a one-channel PFM. NaN becomes infinity, as Middlebury marks unknown pixels."""
    rows = np.where(np.isnan(values), np.inf, values)[::-1].astype('<f4')
    write_bytes(path, b'Pf\n%d %d\n-1.0\n' % rows.shape[::-1] + rows.tobytes())


def read_kitti_disparity(path: Path) -> np.ndarray:
    """Return the float32 disparity in a 16-bit KITTI PNG, NaN where it has none."""
    stored = _decode(path, cv2.IMREAD_ANYDEPTH)
    if stored.dtype != np.uint16:
        raise StereoError(f'{path} is not a 16-bit disparity image')
    return np.where(stored > 0, stored / np.float32(256), np.float32(np.nan))


def read_pfm(path: Path) -> np.ndarray:
    """Return a one-channel PFM as float32, NaN where it is not finite.

    Only the sign of the header's scale counts. OpenCV divides by it, which spoils Middlebury's.
    """
    data = path.read_bytes()
    header = re.match(rb'Pf\s+(\d+)\s+(\d+)\s+(-?)[\d.eE+-]+[ \r]*\n', data)
    if header is None or len(data) - header.end() < 4 * int(header[1]) * int(header[2]):
        raise StereoError(f'{path} is not a whole one-channel PFM file')
    width, height = int(header[1]), int(header[2])
    values = np.frombuffer(data, '<f4' if header[3] else '>f4', width * height, header.end())
    values = values.reshape(height, width)[::-1].astype(np.float32)
    return np.where(np.isfinite(values), values, np.float32(np.nan))
