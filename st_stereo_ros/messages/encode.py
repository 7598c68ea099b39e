"""Arrays to ROS messages.

Float fields get Python floats, as rclpy silently sends anything else as zero.
"""

import array
import functools

import numpy as np
from builtin_interfaces.msg import Time
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField, RegionOfInterest
from std_msgs.msg import Header

from st_stereo_ros.geometry.calibration import Camera


def time(stamp: int) -> Time:
    """Return the Time of a stamp in nanoseconds."""
    seconds, nanoseconds = divmod(stamp, 1_000_000_000)
    return Time(sec=seconds, nanosec=nanoseconds)


def _bytes(values: np.ndarray) -> array.array:
    """Copy an array into the one type that rclpy takes without looking at each element."""
    data = array.array('B')
    data.frombytes(np.ascontiguousarray(values).ravel().view(np.uint8).data)
    return data


def image(header: Header, pixels: np.ndarray) -> Image:
    """Wrap rgb8, mono8, 16UC1 or 32FC1 pixels."""
    encodings = {1: 'rgb8' if pixels.ndim == 3 else 'mono8', 2: '16UC1', 4: '32FC1'}
    height, width = pixels.shape[:2]
    message = Image(header=header, height=height, width=width, step=pixels[0].nbytes)
    message.encoding, message.data = encodings[pixels.itemsize], _bytes(pixels)
    return message


def camera_info(header: Header, camera: Camera) -> CameraInfo:
    """Describe one camera."""
    x, y, width, height = camera.roi
    return CameraInfo(
        header=header,
        width=camera.size[0],
        height=camera.size[1],
        distortion_model=camera.distortion_model,
        **{name: list(getattr(camera, name)) for name in 'dkrp'},
        binning_x=camera.binning[0],
        binning_y=camera.binning[1],
        roi=RegionOfInterest(x_offset=x, y_offset=y, width=width, height=height),
    )


def point_cloud(header: Header, cloud: np.ndarray, *, colour: bool, dense: bool) -> PointCloud2:
    """Wrap an HxWx4 cloud from `geometry.cloud`."""
    height, width = cloud.shape[:2]
    field = functools.partial(PointField, datatype=PointField.FLOAT32, count=1)
    names = ('x', 'y', 'z', 'rgb')[: 3 + colour]
    message = PointCloud2(
        header=header,
        height=height,
        width=width,
        fields=[field(name=name, offset=4 * index) for index, name in enumerate(names)],
        point_step=16,
        row_step=16 * width,
        is_dense=dense,
    )
    message.data = _bytes(cloud)
    return message
