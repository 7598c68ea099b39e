"""The model's arithmetic, against slow loops and exact geometry."""

import numpy as np
import pytest
import torch

from st_stereo_ros.data.synthetic.scene import rotation_matrices
from st_stereo_ros.models import create_model, layers, rigid
from st_stereo_ros.models.flow import local_correlation
from st_stereo_ros.models.matching import CostVolume


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_cost_volume_is_a_plain_correlation():
    left, right = torch.randn(1, 2, 54, 16), torch.randn(1, 2, 107, 16)
    volume, pooled = CostVolume()(left, right, 16)
    left, right = layers.unit_length(left, 3), layers.unit_length(right, 3)
    for x in range(54):
        for level in range(16):
            source = 2 * x - (level - 1)
            expected = left[0, 1, x] @ right[0, 1, source] if 0 <= source < 107 else 0
            assert float(volume[0, 1, x, level]) == pytest.approx(float(expected), abs=1e-5)
    assert float(pooled[0, 1, 2, 0, 10]) == pytest.approx(float(volume[0, :, 20:22, 9].mean()))


def test_local_correlation_peaks_at_the_shift():
    first = layers.unit_length(torch.randn(1, 16, 9, 9))
    scores = local_correlation(first, first.roll((1, -2), (2, 3)), 2)
    assert scores[0, :, 4, 4].argmax() == (2 + 1) * 5 + (2 - 2)


def test_blending_never_lands_between_surfaces():
    values = torch.tensor([10.0, 11.0, 40.0]).view(1, 3, 1, 1)
    logits = torch.tensor([1.0, 1.0, 0.9]).view(1, 3, 1, 1)
    assert float(layers.blend_nearest_mode(values, logits, 3)) == pytest.approx(10.5)


@pytest.mark.parametrize('seed', range(8))
def test_rigid_motion_is_found_among_outliers_without_calibration(seed):
    rng = np.random.default_rng(seed)
    focal, baseline, centre = rng.uniform(400, 900), rng.uniform(0.2, 0.6), rng.normal(0, 30, 2)

    def seen(world):
        place = world[:, :2] / world[:, 2:] * focal + centre
        values = np.column_stack([place, focal * baseline / world[:, 2]])
        return torch.tensor(values.T[None] / rigid.UNIT, dtype=torch.float32)

    rays = np.column_stack([rng.uniform(-0.5, 0.5, (1500, 2)), np.ones(1500)])
    world = rays / rng.uniform(1 / 40, 1 / 5, (1500, 1))
    moved = world @ rotation_matrices(rng.normal(0, 0.02, 3)).T + rng.normal((0, 0, 0.8), 0.1)
    points, targets = seen(world), seen(moved)
    noisy = targets + torch.randn_like(targets) * 0.3 / rigid.UNIT
    noisy[:, :2, :250] += 20 / rigid.UNIT  # A moving object.
    motion = rigid.fit_motion(points, noisy, torch.ones(1, 1, 1500))
    assert (rigid.move(points, motion) - targets).abs().mean() * rigid.UNIT < 0.15
    undone = rigid.undo_depth_change(points, targets[:, 2:], motion)
    assert (undone - points[:, 2:]).abs().max() * rigid.UNIT < 0.3


@pytest.mark.parametrize('seed', range(4))
def test_alignment_finds_a_shift_that_flow_missed_and_knows_another_scene(seed):
    torch.manual_seed(seed)
    tone, other = layers.local_mean(layers.local_mean(torch.randn(2, 1, 48, 96))).split(1)
    shift, disparity = torch.rand(1, 2, 1, 1) * 6 - 3, 10 + layers.cell_grid(tone)[:, 1:] / 2
    place = (layers.cell_grid(tone) - torch.tensor([48, 24]).view(1, 2, 1, 1)) * 4
    points = torch.cat([place, disparity], 1).flatten(2) / rigid.UNIT
    old = layers.warp(torch.cat([tone, disparity, torch.ones_like(tone)], 1), -shift / 4)
    still, sure = torch.zeros(1, 3, 4), torch.ones(1, 1, 48 * 96)
    motion, alike = rigid.align_motion(still, points, tone.flatten(2), sure, old)
    moved = (rigid.move(points, motion) - points)[:, :2] * rigid.UNIT
    assert (moved - shift[..., 0]).abs().mean() < 0.25 and alike > 0.9
    assert rigid.align_motion(still, points, other.flatten(2), sure, old)[1] < 0.2


def test_no_trusted_points_mean_no_motion():
    points = torch.rand(1, 3, 50)
    assert not rigid.fit_motion(points, points + 1, torch.zeros(1, 1, 50)).any()


@pytest.mark.parametrize('disparity_range', [32, 96])
def test_an_untrained_model_runs_on_batches(disparity_range):
    model, (left, right) = create_model('sts-live'), torch.rand(2, 2, 1, 96, 160) * 255
    _, state = model(left, right, None, disparity_range)
    maps, _ = model(left, right, state, disparity_range, accurate=True)
    assert maps.shape == (2, 2, 96, 160) and maps.isfinite().all()
    assert maps.min() >= 0 and maps[:, 1].max() <= 1
