"""ROS messages to arrays. Messages from rclpy and from rosbags both work; neither is imported."""

import io
from typing import Any

import cv2
import numpy as np
import PIL.Image

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import Camera, numbers
from st_stereo_ros.geometry.images import check_pair, check_size

# OpenCV names a Bayer pattern by its second row, where ROS names it by its first.
_BAYER = {
    'bayer_rggb': cv2.COLOR_BayerBG2RGB,
    'bayer_bggr': cv2.COLOR_BayerRG2RGB,
    'bayer_gbrg': cv2.COLOR_BayerGR2RGB,
    'bayer_grbg': cv2.COLOR_BayerGB2RGB,
}
_LAYOUTS = {
    'mono': (1, None),
    'rgb': (3, None),
    'bgr': (3, cv2.COLOR_BGR2RGB),
    'rgba': (4, cv2.COLOR_RGBA2RGB),
    'bgra': (4, cv2.COLOR_BGRA2RGB),
    **{name: (1, conversion) for name, conversion in _BAYER.items()},
}
_PLANAR = {'nv12': cv2.COLOR_YUV2RGB_NV12, 'nv21': cv2.COLOR_YUV2RGB_NV21}
# Bytes per value, values per pixel, and the conversion to RGB.
_ENCODINGS: dict[str, tuple[int, int, int | None]] = {
    **{f'{name}{8 * size}': (size, *rest) for name, rest in _LAYOUTS.items() for size in (1, 2)},
    **{
        f'{8 * size}uc{_LAYOUTS[name][0]}': (size, *_LAYOUTS[name])
        for name in ('mono', 'bgr', 'bgra')
        for size in (1, 2)
    },
    **dict.fromkeys(('yuv422', 'uyvy'), (1, 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(('yuv422_yuy2', 'yuyv'), (1, 2, cv2.COLOR_YUV2RGB_YUY2)),
    **{name: (1, 1, conversion) for name, conversion in _PLANAR.items()},
}


def stamp(message: Any) -> int:
    """Return a message's stamp in nanoseconds."""
    return message.header.stamp.sec * 1_000_000_000 + message.header.stamp.nanosec


def camera(info: Any) -> Camera:
    """Read a CameraInfo. ROS 1 spells its matrices in capitals."""
    p, k, r, d = (numbers(getattr(info, n if hasattr(info, n) else n.upper())) for n in 'pkrd')
    return Camera(
        p=p,
        size=(info.width, info.height),
        k=k,
        r=r,
        d=d,
        distortion_model=info.distortion_model,
        binning=(info.binning_x or 1, info.binning_y or 1),
        roi=(info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height),
    )


def disparity(message: Any) -> np.ndarray:
    """Return a DisparityImage's float32 pixels, NaN where invalid."""
    image = message.image
    whole = image.step >= 4 * image.width and len(image.data) == image.height * image.step
    if image.encoding != '32FC1' or not whole:
        raise StereoError('the disparity is not a whole 32FC1 image')
    kind, shape = '>f4' if image.is_bigendian else '<f4', (image.height, image.width)
    pixels: np.ndarray = np.ndarray(shape, kind, image.data, strides=(image.step, 4))
    return np.where(pixels >= message.min_disparity, pixels, np.float32(np.nan))


def layout(encoding: str) -> tuple[int, int]:
    """Return a supported encoding's bytes per value and values per pixel."""
    return _ENCODINGS[encoding.lower()][:2]


def check_image(message: Any) -> None:
    """Refuse a malformed Image or CompressedImage, without decoding its pixels."""
    if hasattr(message, 'encoding'):
        _raw_pixels(message)
        return
    try:
        with PIL.Image.open(io.BytesIO(message.data), formats=('JPEG', 'PNG', 'TIFF')) as header:
            width, height = header.size
    except PIL.Image.DecompressionBombError:
        raise StereoError('a compressed image is over 16 megapixels') from None
    except (OSError, ValueError):
        raise StereoError(f'the {message.format!r} data is not JPEG, PNG or TIFF') from None
    check_size(height, width)


class PairDecoder:
    """Turns a stream's pairs into uint8 arrays, HxW or HxWx3 RGB.

    Cameras put 10, 12 or 14 bits into 16-bit images without saying so. The brightest value so far
    decides, for both sides alike.

    Attributes:
        bits: How many the last pair was taken to have.
    """

    def __init__(self) -> None:
        self.bits = 8

    def __call__(self, left: Any, right: Any) -> tuple[np.ndarray, np.ndarray]:
        """Decode two Image or CompressedImage messages."""
        images = [_pixels(left), _pixels(right)]
        deep = [int(image.max()).bit_length() for image in images if image.dtype == np.uint16]
        self.bits = max(self.bits, max(deep) + max(deep) % 2) if deep else 8
        scale = 2.0 ** (8 - self.bits)
        left, right = (
            image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=scale)
            for image in images
        )
        check_pair(left, right)
        return left, right


def _pixels(message: Any) -> np.ndarray:
    if hasattr(message, 'encoding'):
        pixels, conversion = _raw_pixels(message)
        pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder('='))
    else:
        check_image(message)
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        decoded = cv2.imdecode(np.frombuffer(message.data, np.uint8), flags)
        if decoded is None:
            raise StereoError(f'the {message.format!r} data is damaged')
        pixels = decoded
        # image_transport starts the format with the original encoding.
        conversion = cv2.COLOR_BGR2RGB if pixels.ndim == 3 else _BAYER.get(message.format[:10])
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _raw_pixels(image: Any) -> tuple[np.ndarray, int | None]:
    """Return a view of an Image's pixels without row padding, and their conversion to RGB."""
    check_size(image.height, image.width)
    encoding = image.encoding.lower()
    if encoding not in _ENCODINGS:
        raise StereoError(
            f'encoding {image.encoding!r} is not supported; '
            'use mono, rgb, bgr, rgba, bgra or Bayer in 8 or 16 bits, or YUV'
        )
    size, channels, conversion = _ENCODINGS[encoding]
    planar = encoding in _PLANAR
    if (image.width % 2 and (planar or channels == 2)) or (image.height % 2 and planar):
        raise StereoError(f'{encoding} cannot have a size of {image.width}x{image.height}')
    rows, used = image.height * 3 // 2 if planar else image.height, image.width * channels * size
    if image.step < used or len(image.data) != rows * image.step:
        raise StereoError(
            f'a {image.width}x{image.height} {encoding} image needs {rows} rows of {used} bytes '
            f'or more, but step is {image.step} and data has {len(image.data)} bytes'
        )
    kind = f'{">" if image.is_bigendian else "<"}u{size}'
    shape, strides = (rows, image.width, channels), (image.step, channels * size, size)
    pixels: np.ndarray = np.ndarray(shape, kind, image.data, strides=strides)
    return (pixels if channels > 1 else pixels[..., 0]), conversion
