"""Arrays to ROS messages, of the same family (rclpy or rosbags) as the header that they get.

Float fields get Python floats, as rclpy silently sends anything else as zero.
"""

from typing import Any

import cv2
import numpy as np

from st_stereo_ros.geometry.calibration import Camera
from st_stereo_ros.messages.decode import layout
from st_stereo_ros.messages.types import Maker, for_node, give_data, maker_of

IMAGE = 'sensor_msgs/msg/Image'
CAMERA_INFO = 'sensor_msgs/msg/CameraInfo'
POINT_CLOUD = 'sensor_msgs/msg/PointCloud2'
_FLOAT32 = 7  # PointField's code.


def time(stamp: int, make: Maker = for_node) -> Any:
    """Return the Time of a stamp in nanoseconds."""
    seconds, nanoseconds = divmod(stamp, 1_000_000_000)
    return make('builtin_interfaces/msg/Time', sec=seconds, nanosec=nanoseconds)


def header(stamp: int, frame_id: str, make: Maker = for_node) -> Any:
    """Return a Header."""
    return make('std_msgs/msg/Header', stamp=time(stamp, make), frame_id=frame_id)


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).ravel().view(np.uint8)


def image(header: Any, pixels: np.ndarray) -> Any:
    """Wrap rgb8, mono8, 16UC1 or 32FC1 pixels."""
    encodings = {1: 'rgb8' if pixels.ndim == 3 else 'mono8', 2: '16UC1', 4: '32FC1'}
    return maker_of(header)(
        IMAGE,
        header=header,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encodings[pixels.itemsize],
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=_bytes(pixels),
    )


def image_like(header: Any, pixels: np.ndarray, original: Any, bits: int) -> Any:
    """Undo the decoding of `original` for other uint8 pixels. Compressed images stay decoded."""
    if not hasattr(original, 'encoding'):
        return image(header, pixels)
    name, (size, channels) = original.encoding.lower(), layout(original.encoding)
    height, width = pixels.shape[:2]
    if size == 2:
        pixels = pixels.astype(np.uint16) << (bits - 8)
    if name.startswith('bayer'):
        colours = np.reshape(['rgb'.index(colour) for colour in name[6:10]], (2, 2))
        rows, columns = np.ogrid[:height, :width]
        pixels = pixels[rows, columns, colours[rows % 2, columns % 2]]
    elif channels > 2:
        swapped = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        pixels = pixels if name.startswith('rgb') else swapped
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA) if channels == 4 else pixels
    elif pixels.ndim == 3:
        pixels = _to_yuv(pixels, name)
    message = image(header, pixels)
    message.encoding, message.height = original.encoding, height
    return message


def _to_yuv(rgb: np.ndarray, name: str) -> np.ndarray:
    height, width = rgb.shape[:2]
    # With each row doubled, every row gets a colour of its own.
    planes = cv2.cvtColor(rgb.repeat(2, 0), cv2.COLOR_RGB2YUV_I420)
    luma, chroma = planes[: 2 * height : 2], planes[2 * height :].reshape(2, height, -1)
    colour = np.dstack(list(chroma[::-1] if name == 'nv21' else chroma)).reshape(height, width)
    if name.startswith('nv'):
        return np.vstack([luma, colour[::2]])
    return np.dstack([colour, luma] if name in ('yuv422', 'uyvy') else [luma, colour])


def region(make: Maker, x: int, y: int, width: int, height: int) -> Any:
    """Return a RegionOfInterest."""
    kind = 'sensor_msgs/msg/RegionOfInterest'
    return make(kind, x_offset=x, y_offset=y, width=width, height=height, do_rectify=False)


def camera_info(header: Any, camera: Camera) -> Any:
    """Describe one camera."""
    make = maker_of(header)
    return make(
        CAMERA_INFO,
        header=header,
        width=camera.size[0],
        height=camera.size[1],
        distortion_model=camera.distortion_model,
        **{name: np.array(getattr(camera, name), float) for name in 'dkrp'},
        binning_x=camera.binning[0],
        binning_y=camera.binning[1],
        roi=region(make, *camera.roi),
    )


def point_cloud(
    header: Any, height: int, width: int, *, colour: bool, dense: bool
) -> tuple[Any, np.ndarray]:
    """Return a message, and its HxWx4 points for `geometry.cloud` to fill in."""
    make = maker_of(header)
    fields = [
        make('sensor_msgs/msg/PointField', name=name, offset=4 * index, datatype=_FLOAT32, count=1)
        for index, name in enumerate(('x', 'y', 'z', 'rgb')[: 3 + colour])
    ]
    message = make(
        POINT_CLOUD,
        header=header,
        height=height,
        width=width,
        fields=fields,
        is_bigendian=False,
        point_step=16,
        row_step=16 * width,
        data=np.empty(0, np.uint8),
        is_dense=dense,
    )
    return message, give_data(message, 16 * height * width).view(np.float32).reshape(
        height, width, 4
    )
