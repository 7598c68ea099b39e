"""Messages, files and checks that several tests use. None of it needs ROS."""

import itertools
from types import SimpleNamespace

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from st_stereo_ros.data.images import write_image
from st_stereo_ros.geometry.images import to_grey

ENCODINGS = [
    *('mono8', 'rgb8', 'bgr8', 'rgba8', 'bgra8', '8UC1', '8UC3', '16UC1'),
    *('mono16', 'rgb16', 'bgr16', 'rgba16', 'bgra16', 'bayer_rggb16'),
    *('bayer_rggb8', 'bayer_bggr8', 'bayer_gbrg8', 'bayer_grbg8'),
    *('yuv422', 'uyvy', 'yuv422_yuy2', 'yuyv', 'nv12', 'nv21'),
]


def image_fields(rgb, encoding, bits=16, padding=0, big_endian=False):
    """Encode RGB as ROS defines the encoding, without the package's tables."""
    height, width = rgb.shape[:2]
    name = {'8UC1': 'mono8', '8UC3': 'bgr8', '16UC1': 'mono16'}.get(encoding, encoding)
    layout = name.rstrip('168')
    if name.startswith('bayer'):
        pixels = np.empty((height, width), np.uint8)
        for cell, colour in enumerate(name[6:10]):
            where = slice(cell // 2, None, 2), slice(cell % 2, None, 2)
            pixels[where] = rgb[where][..., 'rgb'.index(colour)]
    elif layout == 'mono':
        pixels = to_grey(rgb)
    elif set(layout) <= set('rgba'):
        rgba = np.dstack([rgb, np.full((height, width), 255, np.uint8)])
        pixels = rgba[..., ['rgba'.index(channel) for channel in layout]]
    else:
        matrix = [[0.257, 0.504, 0.098], [-0.148, -0.291, 0.439], [0.439, -0.368, -0.071]]
        yuv = (rgb @ np.transpose(matrix) + (16.5, 128.5, 128.5)).astype(np.uint8)
        luma, chroma = yuv[..., 0], yuv[:, ::2, 1:]
        if name.startswith('nv'):
            chroma = chroma[::2, :, :: 1 if name == 'nv12' else -1]
            pixels = np.vstack([luma, chroma.reshape(-1, width)])
        else:
            planes = [luma, chroma.reshape(height, width)]
            pixels = np.dstack(planes[::-1] if name in ('yuv422', 'uyvy') else planes)
    if name.endswith('16'):
        pixels = (pixels.astype(np.uint16) << (bits - 8)).astype('>u2' if big_endian else '<u2')
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    return {
        'height': height,
        'width': width,
        'encoding': encoding,
        'is_bigendian': int(big_endian),
        'step': rows.shape[1],
        'data': rows.tobytes(),
    }


def image(rgb, encoding='rgb8', **options):
    return SimpleNamespace(**image_fields(rgb, encoding, **options))


def compressed(rgb, extension='.png'):
    return cv2.imencode(extension, rgb[..., ::-1])[1].tobytes()


def true_depth(drive, index):
    truth = drive.truth(index)
    return drive.rig.fx * drive.rig.baseline / np.where(truth > 5, truth, np.nan)


def assert_metric(depth, truth, tolerance=0.03):
    """Check that most of the true depth is there, and in the right metres."""
    both = np.isfinite(depth) & np.isfinite(truth)
    assert both.sum() > 0.6 * np.isfinite(truth).sum()
    assert np.median(np.abs(depth[both] / truth[both] - 1)) < tolerance


def kitti_calibration(rig, labels=('P_rect_02', 'P_rect_03')):
    """Write P as KITTI does for its colour cameras, neither of which is at the origin."""
    matrices = rig.projections()
    for matrix in matrices:
        matrix[0, 3] += 0.06 * rig.fx
    rows = (' '.join(f'{value:e}' for value in matrix.ravel()) for matrix in matrices)
    return ''.join(f'{label}: {row}\n' for label, row in zip(labels, rows, strict=True))


def write_kitti_raw(root, frames, rig):
    folder = root / '2011_09_26' / '2011_09_26_drive_0001_sync'
    for camera, side in (('image_02', 'left'), ('image_03', 'right')):
        for index, frame in enumerate(frames):
            write_image(folder / camera / 'data' / f'{index:010}.png', getattr(frame, side))
        stamps = (f'2011-09-26 13:00:00.{index}00000001\n' for index in range(len(frames)))
        (folder / camera / 'timestamps.txt').write_text(''.join(stamps))
    (folder.parent / 'calib_cam_to_cam.txt').write_text(kitti_calibration(rig))
    return folder


def write_video(path, frames):
    size = 2 * frames[0].left.shape[1], len(frames[0].left)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*'FFV1'), 20, size)
    for frame in frames:
        video.write(np.hstack([frame.left, frame.right])[..., ::-1].copy())
    video.release()
    return path


def write_kitti_bag(
    path,
    frames,
    storage,
    with_info=True,
    prefix='/kitti/camera_color_',
    distortion=0.1,
    lag=600_000,
    compression=None,
    interleaved=True,
):
    """Write a bag with the habits of KITTI converters: BGR, skewed stamps, swapped sides."""
    old = storage == 'ros1'
    store = get_typestore(Stores.ROS1_NOETIC if old else Stores.ROS2_HUMBLE)
    if old:
        writer, serialise = rosbag1.Writer(path), store.serialize_ros1
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        plugin = rosbag2.StoragePlugin[storage]
        writer, serialise = (
            rosbag2.Writer(path, version=8, storage_plugin=plugin),
            store.serialize_cdr,
        )
    connections = {}

    def write(topic, kind, stamp, **fields):
        kind = f'sensor_msgs/msg/{kind}'
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, kind, typestore=store)
        time = store.types['builtin_interfaces/msg/Time'](*divmod(stamp, 10**9))
        header = store.types['std_msgs/msg/Header'](*[0] * old, time, 'camera')
        writer.write(
            connections[topic], stamp, serialise(store.types[kind](header, **fields), kind)
        )

    with writer:
        views = list(itertools.product(frames, (('left', 0), ('right', lag))))
        for frame, (side, skew) in views if interleaved else views[::2] + views[1::2]:
            topic, camera = f'{prefix}{side}', getattr(frame.calibration, side)
            fields = image_fields(getattr(frame, side), 'bgr8')
            fields['data'] = np.frombuffer(fields['data'], np.uint8)
            write(f'{topic}/image_raw', 'Image', frame.stamp + skew, **fields)
            d = np.multiply([-3, 1, 0, 0, 0], distortion)
            matrices = {'d': d, 'k': camera.k, 'r': camera.r, 'p': camera.p}
            if with_info:
                write(
                    f'{topic}/camera_info',
                    'CameraInfo',
                    frame.stamp + skew,
                    height=camera.size[0],
                    width=camera.size[1],
                    distortion_model='plumb_bob',
                    binning_x=0,
                    binning_y=0,
                    roi=store.types['sensor_msgs/msg/RegionOfInterest'](0, 0, 0, 0, False),
                    **{k.upper() if old else k: np.array(v, float) for k, v in matrices.items()},
                )
    return path
