"""What a real stereo_node process publishes, and how its parameters change that."""

import dataclasses

import numpy as np
import pytest
from samples import assert_metric, true_depth

from st_stereo_ros.settings import StereoNodeSettings


def test_every_topic_tells_the_same_metric_story(node, drive, frames, estimator):
    from probe import FRAME, pixels, points

    estimator.reset()
    for frame in frames[:3]:
        out, expected = node.answer(frame), estimator(frame.left, frame.right)
    assert {message.header.frame_id for message in out.values()} == {FRAME}
    depth, cloud, message = pixels(out['depth/image']), points(out['points2']), out['disparity']
    disparity, valid, rig = pixels(message.image), expected.valid, drive.rig
    assert_metric(depth, true_depth(drive, 2))

    np.testing.assert_allclose(disparity[valid], expected.disparity[valid], atol=1e-3)
    assert (message.f, message.t) == pytest.approx((rig.fx, 0.5))
    assert (message.valid_window.height, message.valid_window.width) == depth.shape
    np.testing.assert_allclose(depth[valid], message.f * message.t / disparity[valid], rtol=1e-5)
    confidence, colour = pixels(out['confidence']), pixels(out['disparity/color'])
    masks = disparity >= message.min_disparity, np.isfinite(depth), confidence > 0, colour.any(2)
    for mask in (*masks, *np.isfinite(cloud[..., :3]).transpose(2, 0, 1)):
        np.testing.assert_array_equal(mask, valid)

    k = np.reshape(out['depth/camera_info'].k, (3, 3))
    projected = cloud[valid][:, :3] @ k.T / depth[valid][:, None]
    np.testing.assert_allclose(projected[:, 1::-1], np.argwhere(valid), atol=0.01)
    assert [(f.name, f.offset) for f in out['points2'].fields][2:] == [('z', 8), ('rgb', 12)]
    np.testing.assert_array_equal(cloud.view(np.uint8)[..., 14:11:-1], frames[2].left)
    assert not out['points2'].is_dense

    sparse = points(out['points2/sparse'])[0, :, :3]
    near = cloud[valid][:, :3][np.linalg.norm(cloud[valid][:, :3], axis=1) <= 15]
    voxels = [np.unique(np.floor(each / np.float32(0.1)), axis=0) for each in (sparse, near)]
    assert len(sparse) == len(voxels[0]) == pytest.approx(len(voxels[1]), abs=2)
    assert np.nanmax(depth) > 20


def test_history_is_used_until_something_breaks_it(node, frames):
    from std_srvs.srv import Trigger

    alone = node.depth(frames[1])
    node.depth(frames[0])
    assert not np.array_equal(node.depth(frames[1]), alone, equal_nan=True)

    def recalibrate():
        left = dataclasses.replace(frames[0].calibration.left, d=(0.1, 0.0, 0.0, 0.0, 0.0))
        calibration = dataclasses.replace(frames[0].calibration, left=left)
        node.depth(dataclasses.replace(frames[0], calibration=calibration))

    for interruption in (
        lambda: setattr(node, 'stamp', node.stamp - 20 * 10**9),  # A bag loops.
        lambda: setattr(node, 'stamp', node.stamp + 30 * 10**9),  # A seek or a long gap.
        lambda: node.call(Trigger, 'reset'),
        recalibrate,
    ):
        node.depth(frames[0])
        interruption()
        np.testing.assert_array_equal(node.depth(frames[1]), alone)


def test_depth_limits_and_millimetres(node, frames):
    from probe import pixels, points

    plain = node.depth(frames[0])
    assert node.set(min_depth=7, max_depth=12.0).successful
    out = node.answer(frames[0])
    depth = pixels(out['depth/image'])
    assert np.isneginf(depth[plain < 6.9]).all() and (plain < 6.9).sum() > 1000
    assert np.isnan(depth[plain > 12.1]).all()
    np.testing.assert_array_equal(np.isfinite(points(out['points2'])[..., 2]), np.isfinite(depth))

    assert node.set(min_depth=0, max_depth=0, depth_encoding='16UC1', use_color=False).successful
    out = node.answer(frames[0])
    millimetres = np.where(plain < 65.535, plain * 1000, 0)
    np.testing.assert_allclose(pixels(out['depth/image']), millimetres, atol=0.51)
    assert [field.name for field in out['points2'].fields] == ['x', 'y', 'z']


@pytest.mark.parametrize(
    'change', [{'quality': 'accurate'}, {'scale': 0.5}, {'min_disparity': 3}], ids=str
)
def test_live_changes_keep_the_metres_and_the_size(node, drive, frames, change):
    before = node.depth(frames[0])
    assert node.set(**change).successful
    after = node.depth(frames[0])
    assert not np.array_equal(before, after, equal_nan=True)
    assert_metric(after, true_depth(drive, 0), 0.04)


def test_an_object_beyond_the_search_is_too_close_not_far(node, frames):
    from probe import pixels

    assert node.set(disparity_range=64).successful
    assert not np.isneginf(node.depth(frames[0])).any()
    left, right = frames[1].left.copy(), frames[1].right.copy()
    left[20:130, 200:330] = right[20:130, 90:220] = frames[7].left[:39:-1, 240:370]
    out = node.answer(dataclasses.replace(frames[1], left=left, right=right))
    depth = pixels(out['depth/image'])
    assert np.isneginf(depth[20:130, 200:330]).mean() > 0.6
    assert np.isfinite(depth[20:130, 200:330]).mean() < 0.02
    assert not np.isneginf(depth[:, :150]).any()
    np.testing.assert_array_equal(pixels(out['disparity'].image) >= 0, np.isfinite(depth))


def test_threshold_voxel_size_and_frame_change_live(node, frames):
    from probe import pixels

    before = node.answer(frames[0])
    assert node.set(confidence_threshold=0.97, voxel_size=0.5, frame_id='base_link').successful
    after = node.answer(frames[0])
    confidence = pixels(after['confidence'])
    assert confidence[confidence > 0].min() >= 0.97
    assert after['points2/sparse'].width < before['points2/sparse'].width / 4
    assert after['points2'].header.frame_id == 'base_link'
    assert 'not that of an optical frame' in node.log


@pytest.mark.parametrize(
    ('change', 'reason'),
    [
        ({'weights': '/no/such/file'}, 'neither a file nor shipped'),
        ({'model': 'other'}, 'unknown model'),
        ({'device': 'cuda:99'}, 'CUDA GPUs'),
        ({'quality': 'best'}, 'fast or accurate'),
        ({'disparity_range': 5000}, '768'),
        ({'scale': 'half'}, 'type float'),
        ({'min_depth': 5.0, 'max_depth': 2.0}, 'above min_depth'),
        ({'baseline': 0.1}, 'together'),
        ({'calibration': '/no/such.yaml'}, 'is not a file'),
        ({'queue_size': 3}, 'read-only'),
    ],
    ids=str,
)
def test_bad_parameters_are_rejected_and_change_nothing(node, drive, frames, change, reason):
    result = node.set(**change)
    assert not result.successful and reason in result.reason
    assert_metric(node.depth(frames[0]), true_depth(drive, 0))


def test_parameters_are_described(node):
    from rcl_interfaces.srv import DescribeParameters

    names = [setting.name for setting in StereoNodeSettings.describe()]
    described = node.call(DescribeParameters, 'describe_parameters', names=names).descriptors
    assert all(descriptor.description for descriptor in described)
    assert described[names.index('scale')].floating_point_range[0].to_value == 1


def test_diagnostics_and_a_blind_view(node, frames):
    depth = node.depth(frames[0], skew=600_000)
    share = f'{np.isfinite(depth).mean():.3f}'
    node.wait(
        lambda: (node.figures['valid_share'], node.figures['stamp_skew_ms']) == (share, '0.600')
    )
    assert node.figures['device'] == 'cpu'
    assert float(node.figures['latency_ms']) > 0

    dark = np.random.default_rng(0).integers(0, 5, (2, *frames[0].left.shape), np.uint8)
    for _ in range(100):
        depth = node.depth(dataclasses.replace(frames[0], left=dark[0], right=dark[1]))
        assert np.isfinite(depth).mean() < 0.02
        if 'blind view' in node.status.message:
            break
    assert 'blind view' in node.status.message and node.status.level == node.status.ERROR


def test_a_burst_ends_with_the_newest_pair(node, frames):
    node.send_calibration(frames[0].calibration)
    for frame in frames * 3:
        node.send(frame, calibrate=False)
    node.collect()
    assert len(node.received['depth/image']) < 20
