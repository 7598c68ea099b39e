"""One suite for LEAStereo and its variants, at tiny sizes."""

import cv2
import numpy as np
import pytest
import torch
from samples import write_kitti_bag
from torch.nn import functional

from st_stereo_ros import StereoEstimator, weights
from st_stereo_ros.cli import main
from st_stereo_ros.data.images import read_pfm
from st_stereo_ros.errors import StereoError
from st_stereo_ros.models.thesis import BUILDERS

RANGE, SHIFT = 24, 6
STREAMING = [name for name in BUILDERS if name != 'sts-lfgtf']
TWO_OUTPUTS = [name for name in STREAMING if name not in ('leastereo', 'sts-efc')]
every_model = pytest.mark.parametrize('name', BUILDERS)


def build(name, seed=0):
    torch.manual_seed(seed)
    return BUILDERS[name]()


def pair(seed):
    """A textured wall at a disparity of SHIFT."""
    noise = np.random.default_rng(seed).uniform(0, 255, (24, 48 + SHIFT, 3))
    wall = torch.from_numpy(cv2.GaussianBlur(noise, (0, 0), 1)).permute(2, 0, 1)[None].byte()
    return wall[..., :-SHIFT], wall[..., SHIFT:]


def history(model, seed=1):
    if model.NEEDS_TRUTH:
        return (torch.full((1, 1, 24, 48), SHIFT + seed / 2),)
    with torch.no_grad():
        return model(*pair(seed), None, RANGE)[1]


@every_model
@torch.no_grad()
def test_shapes_and_ranges_even_for_a_flat_image(name):
    model = build(name).eval()
    flat = torch.full((1, 3, 24, 48), 77)
    left, right = (torch.cat([image, flat]) for image in pair(0))
    state = tuple(part.repeat(2, 1, 1, 1) for part in history(model))
    for disparity_range in (RANGE, 3 * RANGE):  # The second is longer than the image is wide.
        maps, kept = model(left, right, state, disparity_range)
        assert maps.shape == (2, 2, 24, 48) and maps.dtype == torch.float32
        assert maps.min() >= 0 and maps[:, 0].max() < disparity_range and maps[:, 1].max() <= 1
        assert isinstance(kept, tuple) and all(part.isfinite().all() for part in kept)
    outputs = model.estimate(left, right, state, RANGE)[0].shape[1]
    assert outputs == (3 if name in TWO_OUTPUTS else 2)


@every_model
def test_gradients_reach_every_weight_and_the_loss_falls(name):
    model = build(name)
    optimiser, losses = torch.optim.Adam(model.parameters(), 1e-3, fused=True), []
    for step in range(6):
        maps, _ = model.estimate(*pair(0), history(model), RANGE)
        disparities = torch.cat([maps[:, :1], maps[:, 2:]], 1)
        loss = functional.smooth_l1_loss(disparities, torch.full_like(disparities, SHIFT))
        optimiser.zero_grad()
        loss.backward()
        if not step:
            named = model.named_parameters()
            assert not [n for n, w in named if w.grad is None or not w.grad.abs().max() > 0]
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0], losses


@every_model
@torch.no_grad()
def test_save_and_load(name, tmp_path):
    model, other = build(name), build(name, seed=1).eval()
    history(model)  # This moves the normalisation's statistics.
    weights.write(tmp_path / 'weights', model.eval().state_dict(), {'model': name})
    other.load_state_dict(weights.read(tmp_path / 'weights')[0])
    first, second = (each(*pair(0), history(each), RANGE)[0] for each in (model, other))
    assert torch.equal(first, second)


@pytest.mark.parametrize('name', STREAMING[1:])
@torch.no_grad()
def test_the_previous_pair_counts_and_is_not_described_again(name):
    model, described = build(name), []
    states = history(model, 1), history(model, 2)
    model.feature.register_forward_hook(lambda _, inputs, __: described.append(len(inputs[0])))
    first, second = (model(*pair(0), state, RANGE)[0] for state in states)
    assert not torch.equal(first, second)
    assert described == [2, 2]


@pytest.mark.parametrize('name', STREAMING)
@torch.no_grad()
def test_the_estimator_gives_each_model_the_previous_pair(name, tmp_path):
    model, state = build(name), None
    history(model)
    weights.write(tmp_path / 'weights', model.eval().state_dict(), {'model': name})
    estimator = StereoEstimator(name, tmp_path / 'weights', device='cpu', disparity_range=32)
    for seed in (1, 0):
        views = [view[..., :23, :45] for view in pair(seed)]
        result = estimator(*(view[0].permute(1, 2, 0).numpy() for view in views))
        padded = (functional.pad(view.float(), (0, 51, 0, 73), 'replicate') for view in views)
        maps, state = model(*padded, state, 48)
    assert np.median(np.abs(result.disparity - maps[0, 0, :23, :45].numpy())) < 1e-3


def test_the_node_and_the_command_run_a_variant(node, drive, frames, tmp_path):
    assert node.set(model='sts-lf2i', scale=0.5, disparity_range=96).successful
    published = [node.depth(frame) for frame in frames[:2]][-1]
    bag = write_kitti_bag(tmp_path / 'in.bag', frames[:2], 'ros1')
    options = ['--model=sts-lf2i', '--scale=0.5', '--disparity-range=96', '--format=depth']
    assert main(['run', str(bag), f'--output={tmp_path / "out"}', *options]) == 0
    written = read_pfm(tmp_path / 'out/000001.depth.pfm')
    truth = drive.truth(1)
    assert np.nanmedian(np.abs(drive.rig.fx * drive.rig.baseline / written - truth)) < 1
    assert np.nanquantile(np.abs(written / published - 1), 0.99) < 1e-3
    assert np.isfinite(written).mean() > 0.3


@torch.no_grad()
def test_late_fusion_without_history_is_its_backbone():
    backbone, fused = build('leastereo'), build('sts-lf2i', seed=1)
    missing, unknown = fused.load_state_dict(backbone.state_dict(), strict=False)
    assert not unknown and {name.split('.')[0] for name in missing} == {'flow', 'refiner'}
    assert torch.equal(*(model(*pair(0), None, RANGE)[0] for model in (backbone, fused)))


def test_published_sizes():
    def size(module):
        return sum(weight.numel() for weight in module.parameters())

    assert size(build('leastereo')) == 1_724_912
    assert size(build('sts-lf2').refiner) == 3138
    assert size(build('sts-lfgtf').refiner) == 795


def test_bad_input_is_named():
    left, right = pair(0)
    with pytest.raises(StereoError, match='true disparity'):
        build('sts-lfgtf')(left, right, None, RANGE)
    model = build('leastereo')
    with pytest.raises(StereoError, match='multiples of 24'):
        model(left[..., :40], right[..., :40], None, RANGE)
    with pytest.raises(StereoError, match='multiple of 24, not 32'):
        model(left, right, None, 32)
