"""The generator's truth must agree with its pictures and with plain geometry."""

import dataclasses

import cv2
import numpy as np
import pytest

from st_stereo_ros.data.synthetic import raycast
from st_stereo_ros.data.synthetic.layouts import random_scene
from st_stereo_ros.data.synthetic.scene import Camera, Scene
from st_stereo_ros.data.synthetic.sensor import random_sensors
from st_stereo_ros.data.synthetic.solids import daylight, solids, xyz

SIZE = (96, 192)


def scene_of(seed):
    return random_scene(np.random.default_rng(seed), SIZE, max_disparity=40)


def pulled_back(values, flow):
    grid = np.indices(SIZE, np.float32)[::-1].transpose(1, 2, 0)
    return cv2.remap(values, grid + flow, None, cv2.INTER_LINEAR)


@pytest.mark.parametrize('shape', [raycast.BOX, raycast.ELLIPSOID, raycast.CYLINDER])
def test_a_known_solid_has_known_truth(shape):
    rng, still = np.random.default_rng(0), np.zeros(3)
    solid = solids(rng, shape, xyz(0, 0, 6), 1, 0.05)
    solid['velocity'] = (0.25, 0, -0.5)
    camera = Camera(SIZE, 100.0, (96, 48), 0.5, still, np.array([0, 0, 0.5]), still)
    scene = Scene(solid, daylight(rng, 0.05), camera)
    view = scene.view()
    motion = view.motion_to(scene.view(1))
    assert view.disparity[48, 96] == pytest.approx(100 * 0.5 / 5)
    assert view.disparity[0, 0] == pytest.approx(0, abs=1e-6)
    assert motion.flow[48, 96] == pytest.approx((100 * 0.25 / 4, 0))
    assert motion.disparity_change[48, 96] == pytest.approx(50 / 4 - 10)
    assert view.motion_to(scene.view(0.5)).flow[48, 96, 0] == pytest.approx(100 * 0.125 / 4.5)
    assert scene.view(0.5).pose[2, 3] == 0.25
    # The sky just left of the solid is behind it for the right camera.
    hidden = view.motion_to(scene.view(right=True)).occluded[48]
    edge = np.argmax(view.disparity[48] > 1)
    assert hidden[edge - 4 : edge].all() and not hidden[96:].any()


@pytest.mark.parametrize('seed', range(10))
def test_truth_explains_the_other_views(seed):
    scene = scene_of(seed)
    matte = scene.solids.copy()
    matte['gloss'] = matte['clear'] = scene.light['dots'] = 0
    scene = dataclasses.replace(scene, solids=matte)
    view, right = scene.view(), scene.view(right=True)
    across = view.motion_to(right)
    np.testing.assert_allclose(across.flow[..., 0], -view.disparity, atol=1e-3)
    np.testing.assert_allclose(across.flow[..., 1], scene.camera.row_error, atol=1e-3)
    for other in (right, scene.view(-0.4)):
        motion = view.motion_to(other)
        seen = ~motion.occluded
        disparity = pulled_back(other.disparity, motion.flow) - motion.disparity_change
        assert np.median(np.abs(disparity - view.disparity)[seen]) < 0.02
        errors = [
            np.abs(pulled_back(other.radiance, motion.flow + np.float32(off)) - view.radiance)[
                seen
            ]
            for off in (0, 1.5)
        ]
        assert np.median(errors[0]) < 0.7 * np.median(errors[1])


def test_seeds_decide_scenes_and_cameras_differ():
    np.testing.assert_array_equal(scene_of(1).view().radiance, scene_of(1).view().radiance)
    cameras = [scene_of(seed).camera for seed in range(12)]
    assert max(c.baseline for c in cameras) > 4 * min(c.baseline for c in cameras)
    assert len({camera.focal for camera in cameras}) == 12
    left, right = random_sensors(np.random.default_rng(0), 0.4)
    assert left.gain != right.gain and left.blur != right.blur
