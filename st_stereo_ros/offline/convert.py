"""A recording as the bag that a stereo camera's driver would have given."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from st_stereo_ros.data.recording import Source, StereoFrame
from st_stereo_ros.geometry.images import check_pair
from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.messages import encode
from st_stereo_ros.messages.types import for_bag
from st_stereo_ros.offline.bag_writer import BagWriter
from st_stereo_ros.offline.destination import Destination
from st_stereo_ros.offline.raw import is_raw
from st_stereo_ros.offline.transfer import transfer
from st_stereo_ros.settings import PlayerSettings

_BODY, _LEFT, _RIGHT = 'stereo_link', PlayerSettings.frame_id, 'right_camera_optical_frame'
_TF = 'tf2_msgs/msg/TFMessage'
_SIDES = ('left', 'right')


def convert(source: Source, destination: Destination, raw: bool | None = None) -> str:
    """Write images, CameraInfo and static TF, and return a summary. `raw` names the topics."""
    source.require_calibration()
    image = 'image_raw' if is_raw(source, raw) else 'image_rect'
    sink = functools.partial(_CameraSink, destination.path, image)
    return transfer(source, _rig, destination, [sink])


def _rig(frame: StereoFrame) -> StereoRig:
    check_pair(frame.left, frame.right)
    return frame.calibration.rig((frame.left.shape[1], frame.left.shape[0]))


class _CameraSink:
    def __init__(self, folder: Path, image: str) -> None:
        self._image = image
        kinds = {'camera_info': encode.CAMERA_INFO, image: encode.IMAGE}
        topics = {f'/{side}/{name}': kind for side in _SIDES for name, kind in kinds.items()}
        self._bag = BagWriter(folder, {'/tf_static': _TF, **topics})
        self._baseline = 0.0

    @property
    def count(self) -> int:
        return self._bag.count

    def write(self, index: int, frame: StereoFrame, result: StereoRig) -> None:
        messages = {}
        if result.baseline != self._baseline:
            messages['/tf_static'] = _static_transforms(frame.stamp, result.baseline)
            self._baseline = result.baseline
        # Both cameras' P project points of the left optical frame, so both carry its name.
        header = encode.header(frame.stamp, _LEFT, for_bag)
        for side in _SIDES:
            camera, pixels = getattr(frame.calibration, side), getattr(frame, side)
            if not all(camera.size) or camera.size == pixels.shape[:2]:  # Unknown, or swapped.
                camera = dataclasses.replace(camera, size=(pixels.shape[1], len(pixels)))
            messages[f'/{side}/camera_info'] = encode.camera_info(header, camera)
            messages[f'/{side}/{self._image}'] = encode.image(header, pixels)
        self._bag.write(frame.stamp, messages)

    def close(self) -> None:
        self._bag.close()


def _static_transforms(stamp: int, baseline: float) -> Any:
    """Hang the rectified optical frames below one with x forward and z up, as REP 103 has it."""
    links = [
        (_BODY, _LEFT, 0.0, (-0.5, 0.5, -0.5, 0.5)),
        (_LEFT, _RIGHT, baseline, (0.0, 0.0, 0.0, 1.0)),
    ]

    def geometry(kind: str, **fields: Any) -> Any:
        return for_bag(f'geometry_msgs/msg/{kind}', **fields)

    transforms = [
        geometry(
            'TransformStamped',
            header=encode.header(stamp, parent, for_bag),
            child_frame_id=child,
            transform=geometry(
                'Transform',
                translation=geometry('Vector3', x=across, y=0.0, z=0.0),
                rotation=geometry('Quaternion', x=x, y=y, z=z, w=w),
            ),
        )
        for parent, child, across, (x, y, z, w) in links
    ]
    return for_bag(_TF, transforms=transforms)
