"""Calibration files, folders and bags."""

import dataclasses
import os

import cv2
import numpy as np
import pytest
import yaml
from samples import kitti_calibration, write_kitti_bag, write_kitti_raw, write_video

from st_stereo_ros.data.calibration_files import read_calibration
from st_stereo_ros.data.images import write_image
from st_stereo_ros.data.sources import open_recording, open_source
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.alignment import check_alignment
from st_stereo_ros.geometry.calibration import Rectifier
from st_stereo_ros.geometry.rig import StereoRig

RIG = StereoRig(400.0, 400.0, 190.0, 75.0, 0.25)
SIZE = (380, 150)
RAW = {'camera_model': 'pinhole', 'intrinsics': [400, 400, 190, 75], 'resolution': list(SIZE)}


def shift(x):
    return [[1, 0, 0, x], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def ros_files(folder):
    for name, p in zip(('left', 'right'), RIG.projections(), strict=True):
        matrices = {
            'camera_matrix': p[:, :3],
            'rectification_matrix': np.eye(3),
            'projection_matrix': p,
            'distortion_coefficients': np.zeros(5),
        }
        fields = {
            key: {'data': value.astype(int).ravel().tolist()} for key, value in matrices.items()
        }
        (folder / f'{name}.yaml').write_text(
            yaml.dump(fields | {'image_width': 380, 'image_height': 150})
        )
    return folder


def euroc_files(folder):
    for camera, x in (('cam0', 0.5), ('cam1', 0.75)):
        (folder / camera).mkdir(exist_ok=True)
        fields = {'distortion_model': 'radial-tangential', 'distortion_coefficients': [0] * 4}
        (folder / camera / 'sensor.yaml').write_text(
            yaml.dump(RAW | fields | {'T_BS': {'data': shift(x)}})
        )
    return folder


def kalibr_file(folder):
    camera = RAW | {'distortion_model': 'equidistant', 'distortion_coeffs': [0.01, 0, 0, 0]}
    path = folder / 'camchain.yaml'
    path.write_text(yaml.dump({'cam0': camera, 'cam1': camera | {'T_cn_cnm1': shift(-0.25)}}))
    return path


def kitti_file(folder):
    (folder / 'calib.txt').write_text(kitti_calibration(RIG, ('P0', 'P1')))
    return folder / 'calib.txt'


@pytest.mark.parametrize('write', [ros_files, euroc_files, kalibr_file, kitti_file])
def test_every_format_gives_the_rig_however_it_was_saved(tmp_path, write):
    path = write(tmp_path)
    clean = read_calibration(path)
    # OpenCV 4.8 rectifies to a view that is two rows smaller, and so to a longer focal length.
    zoomed = cv2.__version__.startswith('4.8.') and write in (euroc_files, kalibr_file)
    focal = RIG.fx * SIZE[1] / (SIZE[1] - 2 * zoomed)
    assert dataclasses.astuple(clean.rig(SIZE)) == pytest.approx(
        dataclasses.astuple(dataclasses.replace(RIG, fx=focal, fy=focal)), rel=0.01
    )
    for file in tmp_path.rglob('*.*'):
        header = '%YAML:1.0\n---\n' if file.suffix == '.yaml' else ''
        file.write_bytes((header + file.read_text()).replace('\n', ' \r\n').encode('utf-8-sig'))
    assert read_calibration(path) == clean


@pytest.mark.parametrize(
    ('name', 'text', 'reason'),
    [
        ('a.txt', 'P0: 1 2 3\nP1: 1 2 3', '12 numbers'),
        ('a.txt', kitti_calibration(RIG, ('P1', 'P0')), 'swapped'),
        ('a.yaml', 'image_width: 3', 'for one camera'),
        ('a.yaml', 'cam0: {}', 'has no cam1'),
        ('a.yaml', '[', 'not valid YAML'),
    ],
)
def test_bad_calibration_is_named(tmp_path, name, text, reason):
    (tmp_path / name).write_text(text)
    with pytest.raises(StereoError, match=reason):
        read_calibration(tmp_path / name)


@pytest.mark.parametrize('storage', ['ros1', 'MCAP', 'SQLITE3'])
def test_bags_give_their_frames_back(tmp_path, drive, frames, storage):
    path = write_kitti_bag(tmp_path / ('a.bag' if storage == 'ros1' else 'a'), frames[:3], storage)
    for found, expected in zip(open_recording(str(path)), frames[:3], strict=True):
        assert found.stamp == expected.stamp and found.calibration.rig(SIZE) == drive.rig
        np.testing.assert_array_equal([found.left, found.right], [expected.left, expected.right])
    with pytest.raises(StereoError, match='its images: /kitti/camera_color_left/image_raw'):
        open_recording(str(path), left_topic='/other')


def test_bags_without_camera_info_or_an_end(tmp_path, frames):
    path = write_kitti_bag(tmp_path / 'a.bag', frames[:2], 'ros1', with_info=False)
    with pytest.raises(StereoError, match='give a calibration file'):
        open_recording(str(path))
    recording = open_recording(str(path), calibration=str(kitti_file(tmp_path)))
    assert [frame.calibration.rig(SIZE).baseline for frame in recording] == [0.25] * 2
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(StereoError, match='cannot read the bag'):
        open_recording(str(path))


@pytest.mark.parametrize(
    ('storage', 'compression'),
    [('ros1', None), ('ros1', 'LZ4'), ('MCAP', None), ('SQLITE3', None)],
)
def test_a_bag_cut_anywhere_gives_its_start_and_then_an_error(
    tmp_path, frames, storage, compression
):
    path = tmp_path / ('a.bag' if storage == 'ros1' else 'a')
    write_kitti_bag(path, frames, storage, compression=compression)
    file = path if path.is_file() else next(path.glob('a.*'))
    size, counts = file.stat().st_size, []
    for cut in (size - 5000, *sorted(np.random.default_rng(0).integers(size, size=6))[::-1], 0):
        os.truncate(file, cut)
        found = []
        with pytest.raises(StereoError, match='cut short'):
            for frame in open_source((path,)):
                found.append(frame)
        for frame, expected in zip(found, frames, strict=False):
            assert frame.stamp == expected.stamp
            np.testing.assert_array_equal(frame.right, expected.right)
        counts.append(len(found))
        assert len(found) >= len(frames) * cut / size - 4  # A chunk holds three pairs.
    assert counts == sorted(counts, reverse=True) and counts[0] >= 6


def test_a_cut_bag_pairs_cameras_that_were_written_in_turn(tmp_path, frames):
    tiny = frames[0].left[:32, :32]
    many = [
        dataclasses.replace(frames[0], stamp=n * 10**8, left=tiny, right=tiny) for n in range(80)
    ]
    path = write_kitti_bag(tmp_path / 'a.bag', many, 'ros1', interleaved=False)
    os.truncate(path, path.stat().st_size * 3 // 4)
    found = iter(open_recording(str(path)))
    assert [next(found).stamp for _ in range(35)] == [frame.stamp for frame in many[:35]]
    with pytest.raises(StereoError, match='cut short'):
        list(found)


def test_a_bag_without_metadata_is_read(tmp_path, frames):
    path = write_kitti_bag(tmp_path / 'a', frames[:2], 'MCAP')
    (path / 'metadata.yaml').unlink()
    assert [f.stamp for f in open_recording(str(path))] == [f.stamp for f in frames[:2]]
    (path / 'b.mcap').touch()
    with pytest.raises(StereoError, match=r'several bags; name one: a\.mcap, b\.mcap'):
        open_recording(str(path))


@pytest.mark.parametrize('lag', [-9_000_000, 9_000_000])
def test_skewed_stamps_lose_no_pair_at_the_start(tmp_path, frames, lag):
    source = open_source((write_kitti_bag(tmp_path / 'a.bag', frames, 'ros1', lag=lag),))
    assert [f.stamp for f in source] == [f.stamp for f in frames] and not source.unpaired


def test_topics_can_be_named(tmp_path, frames):
    path = write_kitti_bag(tmp_path / 'a.bag', frames[:1], 'ros1', prefix='/')
    (frame,) = open_source((path,), None, 'right/image_raw', 'left/image_raw')
    np.testing.assert_array_equal(frame.left, frames[0].right)


def test_a_video_is_split_and_its_cut_noticed(tmp_path, frames):
    path = write_video(tmp_path / 'a.avi', frames)
    found = list(open_source((path,)))
    assert np.diff([frame.stamp for frame in found]).tolist() == [50_000_000] * 7
    np.testing.assert_array_equal(
        [found[7].left, found[7].right], [frames[7].left, frames[7].right]
    )
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(StereoError, match='cut short'):
        list(open_source((path,)))


def test_folders_pair_by_number_and_never_by_position(tmp_path):
    for side, numbers in (('left', (1, 2, 10)), ('right', (2, 3, 10))):
        for number in numbers:
            write_image(
                tmp_path / side / f'{side}_{number}.png', np.full((4, 4), number, np.uint8)
            )
    source = open_source((tmp_path,))
    assert [(f.left[0, 0], f.right[0, 0]) for f in source] == [(2, 2), (10, 10)]
    assert source.unpaired == 2
    with pytest.raises(StereoError, match='give a calibration file'):
        open_recording(str(tmp_path))


def test_kitti_scenes_have_their_own_calibration_and_no_common_history(tmp_path, frames):
    (tmp_path / 'calib_cam_to_cam').mkdir()
    for scene, baseline in ((0, 0.25), (1, 0.5)):
        text = kitti_calibration(dataclasses.replace(RIG, baseline=baseline))
        (tmp_path / f'calib_cam_to_cam/{scene:06}.txt').write_text(text)
        for name in (f'image_{side}/{scene:06}_{n}.png' for side in (2, 3) for n in (10, 11)):
            write_image(tmp_path / name, frames[0].left)
    found = list(open_recording(str(tmp_path)))
    assert [f.calibration.rig(SIZE).baseline for f in found] == [0.25, 0.25, 0.5, 0.5]
    assert np.diff([f.stamp for f in found]).tolist() == [10**8, 999 * 10**8, 10**8]
    (tmp_path / 'calib_cam_to_cam/000001.txt').unlink()
    assert '000001.txt is missing' in open_source((tmp_path,)).why_uncalibrated


def test_kitti_raw_keeps_stamps_with_their_frames(tmp_path, frames):
    folder = write_kitti_raw(tmp_path, frames[:3], RIG)
    (folder / 'image_03/data/0000000001.png').unlink()
    assert [frame.stamp % 10**9 for frame in open_recording(str(tmp_path))] == [1, 200_000_001]
    (folder / 'image_02/timestamps.txt').write_text('2011-09-26 13:00:00\n\n\n')
    with pytest.raises(StereoError, match='no time on line 3'):
        open_recording(str(folder))


@pytest.mark.parametrize(
    ('sides', 'calibrate', 'stamp'),
    [
        (('image_0', 'image_1'), kitti_file, 1_700_000_000),
        (('cam0/data', 'cam1/data'), euroc_files, 7),
    ],
)
def test_odometry_and_euroc_folders(tmp_path, frames, sides, calibrate, stamp):
    for side, pixels in zip(sides, (frames[0].left, frames[0].right), strict=True):
        write_image(tmp_path / side / '000007.png', pixels)
    calibrate(tmp_path)
    (frame,) = open_recording(str(tmp_path))
    assert frame.stamp == stamp and frame.calibration.rig(SIZE).baseline == pytest.approx(0.25)
    np.testing.assert_array_equal(frame.right, frames[0].right)


@pytest.mark.parametrize(
    ('name', 'count', 'baseline'),
    [('kitti_raw', 8, 0.5327), ('kitti_odometry', 16, 0.5372), ('euroc', 6, 0.1101)],
)
def test_real_recordings(data, name, count, baseline):
    found = list(open_recording(str(data / name)))
    rig = found[0].calibration.rig(found[0].left.shape[::-1][-2:])
    assert (len(found), rig.baseline) == pytest.approx((count, baseline), abs=1e-4)


def test_euroc_lines_up_only_once_rectified(data):
    frame = next(iter(open_recording(str(data / 'euroc'))))
    with pytest.raises(StereoError, match='not rectified'):
        check_alignment(frame.left, frame.right, 0)
    assert check_alignment(*Rectifier(frame.calibration, (752, 480))(frame.left, frame.right), 0)


def test_a_real_zed_calibration(data):
    rig = read_calibration(data / 'camera_info/zed').rig((1280, 720))
    assert (rig.fx, rig.baseline) == pytest.approx((696.388858, 359.466975 / 696.388858))
