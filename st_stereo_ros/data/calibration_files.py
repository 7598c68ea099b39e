"""Calibration files: ROS YAML, KITTI, EuRoC and Kalibr."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_text, read_yaml
from st_stereo_ros.geometry.calibration import Camera, StereoCalibration, numbers
from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.settings import CalibrationSettings

_MODELS = {'radial-tangential': 'plumb_bob', 'radtan': 'plumb_bob', 'equidistant': 'equidistant'}
_FOLDERS = (
    ('left.yaml', 'right.yaml'),
    ('cam0/sensor.yaml', 'cam1/sensor.yaml'),
    ('mav0/cam0/sensor.yaml', 'mav0/cam1/sensor.yaml'),
)


class GivenCalibration:
    """The calibration that settings put in the place of a camera's own. False if there is none."""

    def __init__(self, settings: CalibrationSettings) -> None:
        self._settings = settings
        self._from_files = []  # For grey and for colour images, as KITTI has both.
        if settings.calibration:
            left, right = Path(settings.calibration).expanduser(), settings.right_calibration
            right_path = Path(right).expanduser() if right else None
            self._from_files = [
                read_calibration(left, right_path, colour=c) for c in (False, True)
            ]

    def __bool__(self) -> bool:
        return bool(self._from_files or self._settings.focal_length)

    def __call__(self, left: np.ndarray, colour: bool | None = None) -> StereoCalibration:
        """Return a left image's calibration. By default the image says if its camera is colour."""
        if self._from_files:
            return self._from_files[left.ndim == 3 if colour is None else colour]
        settings, (height, width) = self._settings, left.shape[:2]
        centre = settings.cx or (width - 1) / 2, settings.cy or (height - 1) / 2
        focal = settings.focal_length
        return StereoCalibration.from_rig(StereoRig(focal, focal, *centre, settings.baseline))


def read_calibration(
    path: Path, right_path: Path | None = None, *, colour: bool = True
) -> StereoCalibration:
    """Read a stereo calibration.

    Args:
        path: A KITTI text file, a Kalibr camchain, the left camera's ROS or EuRoC YAML file, or a
            folder with left.yaml and right.yaml, or with EuRoC's cam0 and cam1.
        right_path: The right camera's file, for formats with one file per camera.
        colour: Whether to take KITTI's colour cameras or its grey ones, if the file has both.
    """
    if path.is_dir():
        pairs = [(path / a, path / b) for a, b in _FOLDERS if (path / a).is_file()]
        if not pairs:
            raise StereoError(f'{path} holds neither left.yaml nor cam0/sensor.yaml')
        path, right_path = pairs[0]
    if path.suffix.lower() == '.txt':
        return _kitti(path, colour)
    left = _Fields(path, read_yaml(path))
    if 'cam0' in left.values:
        first, second = left.group('cam0'), left.group('cam1')
        transform = second.numbers('T_cn_cnm1', 16).reshape(4, 4)
        return StereoCalibration.from_extrinsics(_raw(first), _raw(second), transform)
    if right_path is None:
        raise StereoError(f'{path} is for one camera; give the right file too, or their folder')
    right = _Fields(right_path, read_yaml(right_path))
    if 'T_BS' in left.values:
        poses = [each.numbers('T_BS', 16).reshape(4, 4) for each in (left, right)]
        transform = np.linalg.pinv(poses[1]) @ poses[0]
        return StereoCalibration.from_extrinsics(_raw(left), _raw(right), transform)
    return StereoCalibration(_ros(left), _ros(right))


class _Fields:
    """A YAML mapping whose errors name the file and the field."""

    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        self.path, self.values = path, values

    def group(self, key: str) -> '_Fields':
        if not isinstance(self.values.get(key), dict):
            raise StereoError(f'{self.path} has no {key}')
        return _Fields(self.path, self.values[key])

    def numbers(self, key: str, count: int | None = None) -> np.ndarray:
        """Read a number, a list, rows of lists or a matrix with a `data` list."""
        value = self.values.get(key)
        try:
            found = np.array(value['data'] if isinstance(value, dict) else value, float).ravel()
        except (KeyError, TypeError, ValueError):
            found = np.array([np.nan])
        if not np.isfinite(found).all() or count not in (None, len(found)):
            raise StereoError(f'{self.path} needs {key} with {count or "its"} number(s)')
        return found


def _ros(fields: _Fields) -> Camera:
    width, height = (int(fields.numbers(key, 1)[0]) for key in ('image_width', 'image_height'))
    return Camera(
        p=numbers(fields.numbers('projection_matrix', 12)),
        size=(width, height),
        k=numbers(fields.numbers('camera_matrix', 9)),
        r=numbers(fields.numbers('rectification_matrix', 9)),
        d=numbers(fields.numbers('distortion_coefficients')),
        distortion_model=str(fields.values.get('distortion_model', 'plumb_bob')),
    )


def _raw(fields: _Fields) -> Camera:
    """Read a camera in the fields that EuRoC and Kalibr share."""
    lens, model = (str(fields.values.get(key)) for key in ('camera_model', 'distortion_model'))
    if lens != 'pinhole' or model not in _MODELS:
        raise StereoError(
            f'{fields.path} has a {lens} camera with {model} distortion; '
            f'only pinhole with {", ".join(_MODELS)} is supported'
        )
    fx, fy, cx, cy = fields.numbers('intrinsics', 4)
    width, height = map(int, fields.numbers('resolution', 2))
    if min(fx, fy, width, height) <= 0:
        raise StereoError(f'{fields.path} needs focal lengths and a resolution above zero')
    key = (
        'distortion_coeffs' if 'distortion_coeffs' in fields.values else 'distortion_coefficients'
    )
    k, d = numbers([fx, 0, cx, 0, fy, cy, 0, 0, 1]), numbers(fields.numbers(key, 4))
    return Camera((), (width, height), k, d=d, distortion_model=_MODELS[model])


def _kitti(path: Path, colour: bool) -> StereoCalibration:
    """Read `P_rect_0N:` lines, `PN:` lines, or lines of twelve bare numbers in camera order."""
    text = read_text(path)
    labelled = re.findall(r'^\s*P(?:_rect_0)?([0-3])\s*:(.*)$', text, re.MULTILINE)
    bare = [line for line in text.splitlines() if line.strip() and ':' not in line]
    lines = [(int(camera), line) for camera, line in labelled] or list(enumerate(bare))
    present = {camera for camera, _ in lines}
    first = 2 if present >= {2, 3} and (colour or not present >= {0, 1}) else 0
    matrices = []
    for wanted in (first, first + 1):
        try:
            (row,) = {tuple(map(float, line.split())) for n, line in lines if n == wanted}
            matrices.append(np.reshape(row, (3, 4)))
        except ValueError:
            raise StereoError(
                f'{path} needs one line "P_rect_0{wanted}:" or "P{wanted}:" with 12 numbers'
            ) from None
    size = re.search(rf'S_rect_0{first}\s*:\s*(\d[\d.]*(?:e\+\d+)?)\s+(\d[\d.]*(?:e\+\d+)?)', text)
    width, height = (int(float(side)) for side in size.groups()) if size else (0, 0)
    return StereoCalibration.from_rig(StereoRig.from_projections(*matrices), (width, height))
