"""Calibration as CameraInfo states it, and how it applies to the images that arrive."""

import dataclasses
import logging

import cv2
import numpy as np
from numpy.typing import ArrayLike

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.rig import StereoRig

Size = tuple[int, int]  # Width, height.
_COEFFICIENTS = {'plumb_bob': (4, 5), 'rational_polynomial': (8, 12, 14), 'equidistant': (4,)}
_log = logging.getLogger(__name__)


def numbers(values: ArrayLike) -> tuple[float, ...]:
    """Flatten a matrix into a tuple, which compares by value."""
    return tuple(np.asarray(values, float).ravel().tolist())


@dataclasses.dataclass(frozen=True)
class Camera:
    """One camera, in the terms of sensor_msgs/CameraInfo. Matrices are row-major."""

    p: tuple[float, ...]
    size: Size = (0, 0)  # Zero if unknown.
    k: tuple[float, ...] = (0.0,) * 9
    r: tuple[float, ...] = (0.0,) * 9
    d: tuple[float, ...] = ()
    distortion_model: str = 'plumb_bob'
    binning: Size = (1, 1)
    roi: tuple[int, int, int, int] = (0, 0, 0, 0)  # x, y, width, height; zero for all of it.

    def to_image(self, size: Size) -> np.ndarray:
        """Return the 3x3 map from calibrated pixels to those of an image of this size."""
        x, y, *window = self.roi
        area = np.array(window if min(window) else self.size, float)
        scale = 1 / np.array(self.binning, float)
        stated = area * scale
        # Some bag converters swap width and height.
        if area.all() and all(np.abs(each - size).max() >= 1 for each in (stated, stated[::-1])):
            if np.abs(stated * (size[0] / stated[0]) - size).max() > 1.5:
                raise StereoError(
                    f'the calibration is for {stated[0]:.0f}x{stated[1]:.0f} but the images are '
                    f'{size[0]}x{size[1]}; state the crop in its roi, or calibrate at this size'
                )
            scale = size / area
            _log.warning(
                'the calibration is for %.0fx%.0f; assuming that the images were resized to %dx%d',
                *stated,
                *size,
            )
        matrix = np.diag([*scale, 1])
        matrix[:2, 2] = (np.array([0.5 - x, 0.5 - y])) * scale - 0.5
        return matrix

    def rectification_maps(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """Return the source column and row of each rectified pixel."""
        k, r, p = (np.reshape(matrix, (3, -1)) for matrix in (self.k, self.r, self.p))
        if not (k[0, 0] > 0 and np.allclose(r @ r.T, np.eye(3), atol=1e-2)):
            raise StereoError('rectify needs K and R, which this calibration leaves empty')
        model, d = self.distortion_model, np.array(self.d)
        if not d.any() and model != 'equidistant':
            d = np.zeros(5)
        elif len(d) not in _COEFFICIENTS.get(model, ()) or not np.isfinite(d).all():
            raise StereoError(
                f'cannot rectify distortion model {model!r} with {len(d)} coefficients; '
                f'known: {", ".join(f"{name} ({n[-1]})" for name, n in _COEFFICIENTS.items())}'
            )
        fit = self.to_image(size)
        library = cv2.fisheye if model == 'equidistant' else cv2
        return library.initUndistortRectifyMap(fit @ k, d, r, fit @ p[:, :3], size, cv2.CV_32FC1)


@dataclasses.dataclass(frozen=True)
class StereoCalibration:
    """Both cameras."""

    left: Camera
    right: Camera

    @classmethod
    def from_rig(cls, rig: StereoRig, size: Size = (0, 0)) -> 'StereoCalibration':
        """Describe cameras whose images are rectified already."""
        left, right = (
            Camera(numbers(p), size, numbers(p[:, :3]), numbers(np.eye(3)), (0.0,) * 5)
            for p in rig.projections()
        )
        return cls(left, right)

    @classmethod
    def from_extrinsics(
        cls, left: Camera, right: Camera, left_to_right: np.ndarray
    ) -> 'StereoCalibration':
        """Work out R and P for two raw cameras, given the 4x4 transform of points between them."""
        rotation, shift = left_to_right[:3, :3].copy(), left_to_right[:3, 3:].copy()
        if -shift[0, 0] <= np.abs(shift[1:]).max():
            raise StereoError('the second camera is not to the right of the first; swap them')
        lenses = [np.reshape(c.k, (3, 3)) for c in (left, right)]
        # The fisheye model's own stereoRectify often returns absurd focal lengths. Without
        # distortion, the pinhole one gives the same rotations and a view that the lens covers.
        bends = [np.array(c.d) * (c.distortion_model != 'equidistant') for c in (left, right)]
        r1, r2, p1, p2, *_ = cv2.stereoRectify(
            lenses[0], bends[0], lenses[1], bends[1], left.size, rotation, shift, alpha=0
        )
        return cls(
            dataclasses.replace(left, r=numbers(r1), p=numbers(p1)),
            dataclasses.replace(right, r=numbers(r2), p=numbers(p2)),
        )

    def rig(self, size: Size) -> StereoRig:
        """Return the rectified geometry of images of this size."""
        left, right = (c.to_image(size) @ np.reshape(c.p, (3, 4)) for c in (self.left, self.right))
        return StereoRig.from_projections(left, right)


class Rectifier:
    """Rectifies raw pairs of one size.

    Attributes:
        covered: For each camera, the HxW mask of rectified pixels that its sensor sees.
    """

    def __init__(self, calibration: StereoCalibration, size: Size) -> None:
        maps = [
            camera.rectification_maps(size) for camera in (calibration.left, calibration.right)
        ]
        self.covered = [(x > -1) & (x < size[0]) & (y > -1) & (y < size[1]) for x, y in maps]
        self._maps = [cv2.convertMaps(x, y, cv2.CV_16SC2) for x, y in maps]

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rectified images."""
        left, right = (
            cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for image, maps in zip((left, right), self._maps, strict=True)
        )
        return left, right
