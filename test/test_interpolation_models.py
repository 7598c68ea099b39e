"""`dain` and `dain-live`: their sizes, guarantees, checkpoints and training."""

import copy
import os
import re

import cv2
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from st_stereo_ros.data.synthetic.collage import render_collage
from st_stereo_ros.data.synthetic.layouts import random_scene
from st_stereo_ros.errors import StereoError
from st_stereo_ros.models import layers
from st_stereo_ros.models.interpolation import BUILDERS, Dain, DainLive, synthesis, tracking
from st_stereo_ros.models.interpolation.checkpoints import convert_dain
from st_stereo_ros.models.interpolation.warping import bilinear_warp
from st_stereo_ros.runtime.compiled import CompiledStage
from st_stereo_ros.runtime.interpolation_kernels import KERNELS
from st_stereo_ros.training import triplets
from st_stereo_ros.training.interpolation import OBJECTIVES
from st_stereo_ros.training.optimiser import make_optimisers
from st_stereo_ros.training.recipe import Recipe
from st_stereo_ros.training.trainer import Trainer
from st_stereo_ros.weights import load_model


def build(name):
    torch.manual_seed(0)
    return BUILDERS[name]()


@pytest.fixture(scope='module')
def live():
    return build('dain-live').eval().requires_grad_(False)


@pytest.fixture(scope='module')
def dain():
    return build('dain').eval().requires_grad_(False)


@pytest.fixture(scope='module')
def rendered():
    rng = np.random.default_rng(1)
    return [triplets.render_triplet(random_scene(rng, (128, 128))) for _ in range(6)]


def images(count=1):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, count, 3, 64, 64), generator=generator, dtype=torch.uint8)


def at(*times):
    return torch.tensor(times, dtype=torch.float32).view(-1, 1, 1, 1)


def size(module):
    return sum(weight.numel() for weight in module.parameters())


def test_sizes(dain, live):
    assert [*map(size, dain.children())] == [9374340, 5357153, 5514112, 156864, 3629187]
    assert size(dain) == 24_031_656
    assert size(live) == 3_395_343


@pytest.mark.parametrize('accurate', [False, True])
def test_times_zero_and_one_and_cuts_give_a_frame_back(live, accurate):
    first, second = images(2)
    pair = live.prepare(first, second, accurate=accurate)
    expected = torch.stack([first[0], second[1]])
    assert live.render(pair, at(0, 1)).image.round().eq(expected).all()
    assert not live.render(pair, at(0.4, 0.6)).image.round().eq(expected).all()
    frame = live.render(pair._replace(cut=at(5, 5)), at(0.4, 0.6))
    assert frame.image.round().eq(expected).all()
    assert frame.share.mean((1, 2, 3)).tolist() == [0, 1]


@pytest.mark.parametrize('accurate', [False, True])
def test_a_flat_sky_stays_flat_whatever_the_weights(live, accurate):
    wild = copy.deepcopy(live)
    wild.synthesiser.trunk.head.bias += 5
    sky = torch.tensor([120, 170, 250]).view(1, 3, 1, 1).expand(1, 3, 64, 64)
    assert wild(sky, sky, at(0.3), accurate=accurate).image.round().eq(sky).all()


@pytest.mark.parametrize('projector', [synthesis.Projector(), synthesis.HardProjector()])
@pytest.mark.parametrize('near', [0, 1])
def test_measured_depth_decides_which_surface_is_seen(projector, near):
    """Two bars move towards each other, and meet in columns 7 and 8 halfway."""
    track, disparity = torch.zeros(2, 5, 4, 16), torch.full((2, 1, 4, 16), 1.0)
    for bar, (start, end) in enumerate([(3, 11), (11, 3)]):
        for frame, (here, there) in enumerate([(start, end), (end, start)]):
            track[frame, 0, :, here : here + 2] = there - here
            disparity[frame, :, :, here : here + 2] = 60 if bar == near else 6
    full = disparity.repeat_interleave(8, 2).repeat_interleave(8, 3)
    track = tracking.MeasuredOrder()(track, *full.chunk(2))
    motion, _ = projector(track, torch.zeros(2, tracking.CARRIED, 4, 16), at(0.5))
    wanted = [4, 0, -4, 0] if near else [-4, 0, 4, 0]
    assert motion[0, :4, 2, 7].tolist() == pytest.approx(wanted, abs=0.15)


def test_an_approaching_surface_covers_less_of_its_way_at_first():
    track = torch.zeros(2, 5, 2, 32)
    track[:, 0], track[:, 4] = at(9, -9)[:, 0], at(2, 0.5)[:, 0].log()
    motion, _ = synthesis.Projector()(track, torch.zeros(2, tracking.CARRIED, 2, 32), at(0.5))
    # From depth 2 to 1, a point at 18 / depth goes from 9 to 18, and is at 12 halfway.
    assert motion[0, :4, 0, 16].tolist() == pytest.approx([-3, 0, 6, 0], abs=1e-4)


@pytest.mark.parametrize('name', ['live', 'dain'])
def test_measured_depth_counts_in_any_unit_and_only_where_it_is_known(name, request):
    model, pair = request.getfixturevalue(name), images()
    unknown = torch.tensor([0, -1, torch.nan, torch.inf]).repeat(1, 1, 64, 16)
    ramp = torch.linspace(1, 90, 64).expand(1, 1, 64, 64) ** 2

    def flows(disparity):
        return model(*pair, at(0.5), None if disparity is None else (disparity, disparity)).flows

    estimated, measured = flows(None), flows(ramp)
    torch.testing.assert_close(flows(unknown), estimated)
    torch.testing.assert_close(flows(ramp / 64), measured)
    assert not torch.equal(measured, estimated)


@pytest.mark.parametrize('option', [{'hard': True}, {'adaptive': False}])
def test_the_ablations_take_the_same_weights(live, dain, option):
    for kind, model in ((DainLive, live), (Dain, dain)):
        ablated = kind(**option).eval().requires_grad_(False)
        ablated.load_state_dict(model.state_dict())
        assert not torch.equal(ablated(*images(), at(0.5)).image, model(*images(), at(0.5)).image)


def test_lucas_kanade_finds_a_sub_pixel_shift():
    noise = np.random.default_rng(0).random((48, 48), np.float32)
    image = torch.tensor(cv2.GaussianBlur(noise, (0, 0), 2.5) * 8).expand(2, 3, 48, 48)
    flows = torch.tensor([[0.3, -0.2], [-0.3, 0.2]]).view(2, 2, 1, 1).expand(2, 2, 48, 48)
    shift = synthesis.lucas_kanade(*synthesis.appearance(bilinear_warp(image, flows)))
    assert (2 * shift).flatten(2).median(2).values[0].tolist() == pytest.approx(
        [0.6, -0.4], abs=0.15
    )


def test_compiled_stages_agree_with_torch(live):
    fast = copy.deepcopy(live)
    for name, stage in live.named_children():
        kernel = KERNELS.get(type(stage))
        setattr(fast, name, kernel() if kernel else CompiledStage(stage))
    disparities = tuple(torch.linspace(-5, 50, 64).repeat(2, 1, 1, 64, 1))
    for accurate in (False, True):
        inputs = (*images(), at(0.3), disparities, accurate)
        expected, frame = live(*inputs), fast(*inputs)
        for name, tolerance in (('image', 0.5), ('flows', 0.01), ('share', 0.001)):
            assert (getattr(frame, name) - getattr(expected, name)).abs().max() < tolerance


@pytest.mark.parametrize('factor', [2, 4])
def test_the_warp_kernel_agrees_even_far_outside_the_image(factor):
    torch.manual_seed(0)
    inputs = torch.rand(2, 3, 16, 24), 4 * torch.randn(1, 6, 16 // factor, 24 // factor)
    for got, expected in zip(
        KERNELS[synthesis.Warper]()(*inputs), synthesis.Warper()(*inputs), strict=True
    ):
        torch.testing.assert_close(got, expected, atol=2e-4, rtol=0)


def official_state(model):
    """Name the model's tensors, in their order, as the authors' code does."""
    pyramid = [f'conv{n}{s}.0' for n in range(1, 6) for s in ('a', 'aa', 'b')]
    flow = [*pyramid, 'conv6aa.0', 'conv6a.0', 'conv6b.0']
    for n in range(6, 1, -1):
        flow += [*(f'conv{n}_{i}.0' for i in range(5)), f'predict_flow{n}', f'deconv{n}']
        flow += [f'upfeat{n}'] * (n > 2)
    flow += [*(f'dc_conv{n}.0' for n in range(1, 7)), 'dc_conv7']
    kernels = [f'.{i}' for i in (0, *range(2, 33, 3))] + ['1.0', '1.2', '2.0', '2.2']

    def biased(*names):
        return [f'{name}.{kind}' for name in names for kind in ('weight', 'bias')]

    def blocks(net, *numbers):
        return [f'{net}.block{n}.conv{i}.weight' for n in numbers for i in (1, 2)]

    names = [
        *biased(*(f'flownets.{name}' for name in flow)),
        *(f'depthNet.{name}' for name in model.depth.state_dict()),
        *biased(*(f'initScaleNets_filter{name}' for name in kernels)),
        *('ctxNet.block1.0.weight', *blocks('ctxNet', 2, 3), *biased('rectifyNet.block1.0')),
        *(*blocks('rectifyNet', 2, 3, 4), *biased('rectifyNet.block5.0')),
    ]
    return dict(zip(names, model.state_dict().values(), strict=True))


def test_the_official_checkpoint_converts(dain, tmp_path):
    state = {k: v for k, v in official_state(dain).items() if 'num_batches' not in k}
    assert state['depthNet.3.0.0.1.2.3.weight'].shape == (32, 32, 5, 5)
    assert state['flownets.conv5_0.0.weight'].shape == (128, 213, 3, 3)
    torch.save(state, tmp_path / 'best.pth', _use_new_zipfile_serialization=False)
    torch.testing.assert_close(
        convert_dain(tmp_path / 'best.pth'), dain.state_dict(), atol=0, rtol=0
    )


def test_a_wrong_or_unsafe_checkpoint_is_refused(dain, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / 'sprung'),)

    state = official_state(dain) | {'extra': torch.ones(1)}
    state['rectifyNet.block1.0.weight'] = torch.zeros(128, 428, 7, 7)
    del state['flownets.deconv2.bias']
    for content, words in ((state, '1 missing.*1 unknown.*1 of the wrong'), (Trap(), 'unsafe')):
        torch.save(content, tmp_path / 'best.pth')
        with pytest.raises(StereoError, match=words):
            convert_dain(tmp_path / 'best.pth')
    assert not (tmp_path / 'sprung').exists()


def test_true_flow_survives_every_augmentation(rendered, monkeypatch):
    """Warping by the truth must fit better than by flow that is a pixel off, or mirrored."""
    monkeypatch.setattr(triplets, '_develop', lambda frames, *_: frames)
    rng, errors, kinds = np.random.default_rng(0), np.zeros((2, 6)), set()
    for use in range(90):
        sample = triplets.record_triplet(rendered[use % 6], rng, use // 6)
        kinds.add((sample['cut'].item(), bool(sample['measured'].any())))
        if sample['cut']:
            continue
        frames = torch.tensor(sample['images']).float()
        for row, (name, cell) in enumerate((('middle', 2), ('ends', 4))):
            truth = (
                torch.tensor(sample[name]).repeat_interleave(cell, 2).repeat_interleave(cell, 3)
            )
            source, target = (frames[[2, 0]], frames[::2]) if row else (frames[::2], frames[1])
            flow, steps = truth[:, :2], torch.eye(2).view(2, 2, 1, 1)
            for column, guess in enumerate([flow, -flow, *(flow + s for s in [*steps, *-steps])]):
                misfit = (bilinear_warp(source, guess) - target).abs().clamp(max=10)
                errors[row, column] += (misfit * truth[:, 2:3]).mean()
    assert (errors[:, :1] < 0.85 * errors[:, 1:]).all(), errors
    assert kinds >= {(0, False), (0, True)}


@pytest.mark.parametrize('seed', range(4))
def test_a_collage_moves_as_its_truth_says(seed):
    radiances, ends, middle = render_collage(np.random.default_rng(seed), (96, 128), 0, 0.25)
    frames = torch.tensor(np.stack(radiances)).permute(0, 3, 1, 2)
    for truth, source, target in (
        (middle, frames[::2], frames[1]),
        (ends, frames[[2, 0]], frames[::2]),
    ):
        flow, seen = layers.enlarge(torch.tensor(truth[:, :3])).split(2, 1)
        right, *wrong = (
            ((bilinear_warp(source, 2 * flow + off) - target).abs() * (seen == 1)).mean()
            for off in (0, -0.5, 0.5)
        )
        assert right < min(wrong) and seen.mean() > 0.5


def test_a_run_without_the_fine_stages_resumes_and_loads_without_them(tmp_path):
    recipe = Recipe('interpolation', 2, 'dain-live', batch=1, height=128, width=128)
    assert not Trainer(recipe, tmp_path, torch.device('cpu')).run(minutes=0)
    trainer = Trainer(recipe, tmp_path, torch.device('cpu'))
    assert trainer.step == 1 and trainer.run()
    loaded = load_model('dain-live', trainer.weights_path)
    # This is the size of every file from before there were fine stages.
    assert size(loaded) == 1_824_405
    found, expected = (model(*images(), at(0.5)).image for model in (loaded, trainer.model))
    assert (found - expected).abs().max() < 0.2


def batch_for(objective, rendered):
    rng = np.random.default_rng(3)
    return torch.utils.data.default_collate([objective.record(r, rng, 0) for r in rendered])


class Recordable(TorchDispatchMode):
    """Refuses what a CUDA graph cannot hold."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert not re.search(
            r'_local_scalar|nonzero|masked_select|lift_fresh|\.index\.', str(operator)
        )
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize(('name', 'kind'), [('fine-interpolation', 'dain-live'), ('dain', 'dain')])
def test_one_recordable_pass_reaches_every_weight(rendered, name, kind):
    objective, model = OBJECTIVES[name], build(kind)
    batch = batch_for(objective, rendered[:1])
    with Recordable():
        with torch.autocast('cpu', torch.bfloat16, enabled=kind == 'dain-live'):
            losses = objective.losses(model, batch)
        sum(losses.values()).backward()
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    for key, weight in model.named_parameters():
        assert key.split('.')[0] in objective.parts
        if not key.startswith('flow.decoders.4.enlarge_flow'):
            assert weight.grad.isfinite().all() and weight.grad.any(), key


def test_flow_stays_float32_under_autocast(live):
    with torch.autocast('cpu', torch.bfloat16):
        pair = live.prepare(*images())
        frame = live.render(pair, at(0.5))
    assert {x.dtype for x in (*pair.estimates, *frame[:3], *frame.motions)} == {torch.float32}


def test_dain_live_learns(rendered):
    objective, model = OBJECTIVES['fine-interpolation'], build('dain-live')
    batch, history = batch_for(objective, rendered[:2]), []
    optimisers = make_optimisers(list(model.parameters()), 0.004, 0)
    for _ in range(12):
        model.zero_grad()
        history.append(objective.losses(model, batch))
        sum(history[-1].values()).backward()
        for optimiser in optimisers:
            optimiser.step()
    assert all(history[-1][name] < loss for name, loss in history[0].items()), history[-1]
