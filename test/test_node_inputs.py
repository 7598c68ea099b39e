"""A real stereo_node process, fed as cameras and bags really feed it."""

import dataclasses

import cv2
import numpy as np
import pytest
from samples import ENCODINGS, assert_metric, kitti_calibration, true_depth

from st_stereo_ros.geometry.calibration import StereoCalibration, numbers


def with_cameras(frame, left, right, /, **images):
    old = frame.calibration
    cameras = (
        dataclasses.replace(old.left, **left),
        dataclasses.replace(old.right, **right),
    )
    return dataclasses.replace(frame, calibration=StereoCalibration(*cameras), **images)


def with_rig(frame, rig, size, **images):
    return dataclasses.replace(frame, calibration=StereoCalibration.from_rig(rig, size), **images)


def test_encodings_may_change_mid_stream(node, drive, frames):
    from probe import points

    for index, encoding in enumerate(ENCODINGS):
        options = {'bits': 12, 'padding': index % 3 * 2, 'big_endian': index % 2}
        cloud = points(node.answer(frames[0], encoding=encoding, **options)['points2'])
        assert_metric(cloud[..., 2], true_depth(drive, 0))
        assert (
            np.abs(cloud.view(np.uint8)[..., 13] - frames[0].left[..., 1].astype(int)).mean() < 5
        )


def test_a_missing_frame_is_not_replaced_by_its_neighbour(node, drive, frames):
    from probe import PERIOD

    node.depth(frames[0])
    node.stamp += PERIOD
    node.send_image(0, frames[1].left)
    node.stamp += PERIOD
    node.send_image(1, frames[2].right)
    assert_metric(node.depth(frames[3], skew=-900_000), true_depth(drive, 3))
    assert not node.received['depth/image']


def test_stamps_too_far_apart_are_named(node, frames):
    for _ in range(200):
        node.send(frames[0], skew=45_000_000)
        if 'synchronise the cameras' in node.log:
            break
    assert 'synchronise the cameras' in node.log and not node.received['depth/image']


def test_malformed_frames_are_dropped_with_a_reason(node, drive, frames):
    for changes, reason in [
        ({'data': b'short'}, 'data has 5 bytes'),
        ({'encoding': '64FC4'}, "'64FC4' is not supported"),
        ({'width': 5000, 'height': 5000}, 'over 16 megapixels'),
    ]:
        node.send(frames[0], changes=changes)
        node.wait(lambda reason=reason: reason in node.log)
        assert_metric(node.depth(frames[0]), true_depth(drive, 0))
    node.send(dataclasses.replace(frames[0], right=frames[0].right[:100]))
    node.wait_for_report('the right one is 380x100')
    assert not node.received['depth/image']


@pytest.mark.parametrize(('tx', 'reason'), [(1, 'swapped'), (0, '0 m'), (-1000, '500 m')])
def test_an_impossible_baseline_gives_no_depth(node, frames, tx, reason):
    p = list(frames[0].calibration.right.p)
    p[3] *= -tx
    node.send(with_cameras(frames[0], {}, {'p': tuple(p)}))
    node.wait(lambda: reason in node.status.message and 'baseline' in node.status.message)
    assert not node.received['depth/image']


@pytest.mark.parametrize('fault', ['swapped', 'not rectified'])
def test_faulty_images_give_no_depth_even_mid_stream(node, drive, frames, fault):
    left, right = frames[1].left, frames[1].right
    left, right = (right, left) if fault == 'swapped' else (left, np.roll(right, 4, 0))
    node.depth(frames[0])
    node.send(dataclasses.replace(frames[1], left=left, right=right))
    node.wait_for_report(fault)
    assert not node.received['depth/image']
    assert_metric(node.depth(frames[2]), true_depth(drive, 2))


@pytest.mark.parametrize('offset', [-25, 25])
def test_unequal_principal_points(node, drive, frames, offset):
    rig = dataclasses.replace(drive.rig, centre_offset=offset)
    frame = with_rig(frames[0], rig, (380, 150), right=np.roll(frames[0].right, -offset, 1))
    assert_metric(node.depth(frame), true_depth(drive, 0))


@pytest.mark.parametrize('stated', ['binning', 'roi', 'resized'])
def test_calibration_for_a_larger_sensor(node, drive, frames, stated):
    from probe import points

    expected, rig = points(node.answer(frames[0])['points2']), drive.rig
    if stated == 'roi':
        rig, extra = (
            dataclasses.replace(rig, cx=rig.cx + 40, cy=rig.cy + 9),
            {'roi': (40, 9, 380, 150)},
        )
    else:
        rig = type(rig)(2 * rig.fx, 2 * rig.fy, 2 * rig.cx + 0.5, 2 * rig.cy + 0.5, rig.baseline)
        extra = {'binning': (2, 2)} if stated == 'binning' else {}
    frame = with_cameras(with_rig(frames[0], rig, (760, 300)), extra, extra)
    found = points(node.answer(frame)['points2'])
    np.testing.assert_allclose(found[..., :3], expected[..., :3], atol=1e-3)


def test_the_size_may_change_but_not_against_the_calibration(node, drive, frames):
    cropped = {'left': frames[0].left[:140, :370], 'right': frames[0].right[:140, :370]}
    node.send(dataclasses.replace(frames[0], **cropped))
    node.wait_for_report('the calibration is for 380x150 but the images are 370x140')
    depth = node.depth(with_rig(frames[0], drive.rig, (370, 140), **cropped))
    assert_metric(depth, true_depth(drive, 0)[:140, :370])


@pytest.mark.parametrize(
    ('model', 'd'),
    [
        ('plumb_bob', (-0.2, 0.05, 0.001, 0.0, 0.0)),
        ('rational_polynomial', (0.1, 0.0, 0.0, 0.0, 0.0, 0.3, 0.0, 0.0)),
        ('equidistant', (0.05, -0.01, 0.0, 0.0)),
    ],
)
def test_raw_images_are_rectified_on_request(node, drive, frames, model, d):
    grid = np.indices((150, 380), np.float32)[::-1].reshape(2, -1).T[:, None].copy()
    k, raw, cameras = np.reshape(frames[0].calibration.left.k, (3, 3)), {}, []
    for side, tilt in (('left', 0.02), ('right', -0.02)):
        r = cv2.Rodrigues(np.array([tilt, 0.01, 0]))[0]
        library = cv2.fisheye if model == 'equidistant' else cv2
        source = library.undistortPoints(grid, k, np.array(d), R=r, P=k).reshape(150, 380, 2)
        raw[side] = cv2.remap(getattr(frames[0], side), source, None, cv2.INTER_CUBIC)
        cameras.append({'r': numbers(r), 'd': d, 'distortion_model': model})
    assert node.set(rectify=True).successful
    assert_metric(node.depth(with_cameras(frames[0], *cameras, **raw)), true_depth(drive, 0))


def test_calibration_from_a_file_or_parameters_wins(node, drive, frames, tmp_path):
    path = tmp_path / 'calib_cam_to_cam.txt'
    path.write_text(kitti_calibration(dataclasses.replace(drive.rig, baseline=1.0)))
    assert node.set(calibration=str(path)).successful
    assert_metric(node.depth(frames[0]), 2 * true_depth(drive, 0))
    assert node.set(calibration='', focal_length=drive.rig.fx, baseline=0.25).successful
    assert_metric(node.depth(frames[0]), true_depth(drive, 0) / 2)
