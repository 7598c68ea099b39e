"""Whether a recording's images are still to be rectified."""

import contextlib
import logging

import numpy as np

from st_stereo_ros.data.recording import Source
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.alignment import check_alignment
from st_stereo_ros.geometry.calibration import Camera, Rectifier

_log = logging.getLogger(__name__)


def is_raw(source: Source, said: bool | None) -> bool:
    """Go by what the user said, then by the kind of recording, then by its first pair.

    Names and calibration cannot tell: KITTI's bags have rectified images on `image_raw`, with
    the distortion of the raw ones.
    """
    if source.why_uncalibrated:
        return False
    known = source.raw if said is None else said
    if known is not None or not (frame := next(iter(source), None)):
        return bool(known)
    calibration, size = frame.calibration, (frame.left.shape[1], frame.left.shape[0])
    if not (_moves_pixels(calibration.left) or _moves_pixels(calibration.right)):
        return False
    offset = calibration.rig(size).centre_offset
    try:
        check_alignment(frame.left, frame.right, offset)
    except StereoError:
        with contextlib.suppress(StereoError):  # The pipeline will say what is wrong.
            if check_alignment(*Rectifier(calibration, size)(frame.left, frame.right), offset):
                _log.info('the images are raw: their rows line up only once rectified')
                return True
        return False
    _log.warning(
        'the calibration has distortion or rotation, but the images are taken to be rectified '
        'already; if they are raw, add --rectify to `run` or --raw to `convert`'
    )
    return False


def _moves_pixels(camera: Camera) -> bool:
    turned = np.reshape(camera.r, (3, 3))[~np.eye(3, dtype=bool)].any()
    return bool(turned) or any(camera.d) or camera.distortion_model == 'equidistant'
