"""A frame's output messages, for the node or for a bag, each made only when it is asked for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from st_stereo_ros.geometry.calibration import StereoCalibration
from st_stereo_ros.geometry.cloud import make_cloud, thin_cloud
from st_stereo_ros.geometry.images import colourise, masked
from st_stereo_ros.messages import encode
from st_stereo_ros.messages.types import maker_of
from st_stereo_ros.settings import StereoNodeSettings
from st_stereo_ros.stream.pipeline import DepthFrame

_DISPARITY = 'stereo_msgs/msg/DisparityImage'
_INVALID_DISPARITY = -1  # Consumers test for "below min_disparity", which NaN is not.


class Outputs:
    """The messages for one frame."""

    def __init__(
        self,
        header: Any,
        frame: DepthFrame,
        settings: StereoNodeSettings,
        new_cloud: Callable = encode.point_cloud,
    ) -> None:
        """`new_cloud` gives the organised cloud's message, which may be one that has been sent."""
        self._new_cloud = new_cloud
        self._header, self._frame, self._settings = header, frame, settings

    def disparity(self) -> Any:
        """Return disparity, from which depth is f * t / d."""
        frame, make = self._frame, maker_of(self._header)
        height, width = frame.valid.shape
        pixels = masked(frame.disparity, frame.valid, _INVALID_DISPARITY)
        return make(
            _DISPARITY,
            header=self._header,
            image=encode.image(self._header, pixels),
            f=float(frame.rig.fx),
            t=float(frame.rig.baseline),
            valid_window=encode.region(make, 0, 0, width, height),
            min_disparity=float(frame.disparity_limits[0]),
            max_disparity=float(frame.disparity_limits[1]),
            delta_d=1 / 16,
        )

    def colour(self) -> Any:
        """Return disparity as a picture."""
        frame = self._frame
        picture = colourise(frame.disparity, frame.valid, frame.disparity_limits[1])
        return encode.image(self._header, picture)

    def depth(self) -> Any:
        """Return depth as REP 117 and 118 lay down."""
        depth = self._frame.depth
        if self._settings.depth_encoding == '32FC1':
            return encode.image(self._header, masked(depth, ~self._frame.too_close, -np.inf))
        millimetres = np.where(depth < 65.535, depth * 1000 + 0.5, 0).astype(np.uint16)
        return encode.image(self._header, millimetres)

    def camera_info(self) -> Any:
        """Return the rectified left camera, which the depth image belongs to."""
        height, width = self._frame.valid.shape
        calibration = StereoCalibration.from_rig(self._frame.rig, (width, height))
        return encode.camera_info(self._header, calibration.left)

    def confidence(self) -> Any:
        """Return confidence, zero at invalid pixels."""
        return encode.image(self._header, self._frame.confidence * self._frame.valid)

    def points(self) -> Any:
        """Return the organised cloud."""
        return self._cloud[0]

    def sparse_points(self) -> Any:
        """Return the thinned cloud."""
        settings = self._settings
        thin = thin_cloud(self._cloud[1], settings.voxel_size, settings.sparse_range)
        message, cloud = encode.point_cloud(
            self._header, 1, len(thin), colour=settings.use_color, dense=True
        )
        cloud[0] = thin
        return message

    @functools.cached_property
    def _cloud(self) -> tuple[Any, np.ndarray]:
        frame = self._frame
        message, cloud = self._new_cloud(
            self._header, *frame.valid.shape, colour=self._settings.use_color, dense=False
        )
        return message, make_cloud(frame.rig, frame.disparity, frame.valid, frame.image, cloud)


# In the order of publishing: what planners wait for comes first.
MESSAGES: dict[str, tuple[str, Callable[[Outputs], Any]]] = {
    'depth/camera_info': (encode.CAMERA_INFO, Outputs.camera_info),
    'depth/image': (encode.IMAGE, Outputs.depth),
    'points2': (encode.POINT_CLOUD, Outputs.points),
    'points2/sparse': (encode.POINT_CLOUD, Outputs.sparse_points),
    'disparity': (_DISPARITY, Outputs.disparity),
    'confidence': (encode.IMAGE, Outputs.confidence),
    'disparity/color': (encode.IMAGE, Outputs.colour),
}
