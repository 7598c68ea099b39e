"""The parts that the thesis's models share, each against a plain formulation or known values."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

from st_stereo_ros.models.thesis import early, late, readout, volume, warping


@pytest.mark.parametrize(('levels', 'width'), [(8, 16), (16, 8), (8, 8), (2, 5), (1, 4), (9, 11)])
def test_the_first_convolution_equals_the_plain_one_with_its_gradients(levels, width):
    torch.manual_seed(levels)
    shapes = (2, 3, 4, width), (2, 3, 4, width), (5, 6, 3, 3, 3)
    left, right, weight = inputs = [torch.randn(s).double().requires_grad_() for s in shapes]
    plain = functional.conv3d(volume.concatenate(left, right, levels), weight, padding=1)
    ours, direction = volume.convolve_volume(*inputs, levels), torch.randn_like(plain)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(x, inputs, direction) for x in (ours, plain)))


def test_the_folded_kernel_is_a_4d_convolution():
    torch.manual_seed(0)
    unit, volumes = early.Unit4d(2, 3), torch.randn(1, 2, 2, 4, 4, 4)  # Axis 2 is time.
    folded = functional.conv3d(volumes.flatten(1, 2), unit.kernel(), padding=1)
    weight, expected = unit.weight.unflatten(1, (2, 3)), torch.zeros(1, 3, 2, 4, 4, 4)
    for time, source in itertools.product(range(2), repeat=2):
        kernel = weight[:, :, source - time + 1]
        expected[:, :, time] += functional.conv3d(volumes[:, :, source], kernel, padding=1)
    torch.testing.assert_close(folded, expected.flatten(1, 2))
    normalised = functional.batch_norm(expected, None, None, training=True).relu()
    torch.testing.assert_close(unit.activate(folded), normalised.flatten(1, 2))


def test_the_read_out_is_the_papers_soft_argmin():
    torch.manual_seed(0)
    costs = 3 * torch.randn(2, 8, 16, 5)
    full = functional.interpolate(costs[:, None], scale_factor=3, mode='trilinear')[:, 0]
    expected = (functional.softmin(full, 1) * torch.arange(24)[:, None, None]).sum(1)
    torch.testing.assert_close(readout.read_out(costs, None)[:, 0], expected, atol=1e-4, rtol=0)


def test_two_peaks_give_no_confident_surface_between_them():
    probability = torch.full((1, 48, 1, 1), 1e-9)
    probability[:, 10], probability[:, 40] = 0.6, 0.4
    for reach, expected in ((torch.tensor(6), [10, 0.6]), (None, [22, 0])):
        maps = readout.regress(probability.log(), reach)
        assert maps.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_inversion_keeps_the_nearer_surface_and_fills_only_small_holes():
    flow, disparity = torch.zeros(1, 2, 8, 20), torch.ones(1, 1, 8, 20)
    flow[:, 0, :, 10:14], disparity[..., 10:14] = -6, 9
    back, known = warping.invert_flow(flow, disparity)
    assert back[0, 0, 3].tolist() == [0] * 4 + [6] * 4 + [0] * 12 and not back[:, 1].any()
    assert (~known[0, 0, 3]).nonzero().flatten().tolist() == [11, 12]
    back, known = warping.invert_flow(torch.full_like(flow, 2), disparity)
    assert (back[..., 1:, 1:] == -2).all() and not known[..., 0].any()


class Pan(nn.Module):
    """The flow of a camera that pans by as many pixels as its image gains in brightness."""

    def describe(self, image):
        return (image[:, :1, :1, :1].float(),)

    def forward(self, first, second, size):
        return functional.pad((second[0] - first[0]).expand(-1, 1, *size), (0, 0, 0, 0, 0, 1))


@pytest.mark.parametrize('invert', [False, True])
@torch.no_grad()
def test_the_previous_disparity_arrives_where_the_flow_says(invert):
    model, image = late.FlowWarped(Pan(), invert=invert).eval(), torch.full((1, 3, 24, 48), 5)
    for weight in model.refiner.parameters():
        weight.zero_()
    previous = torch.arange(48.0).expand(1, 1, 24, 48)
    maps, _ = model.estimate(image, image, (previous, torch.zeros(1, 1, 1, 1)), 24)
    assert torch.equal(maps[:, 2:, :, 5:], previous[..., :-5])
    assert torch.equal(maps[:, 2, :, :4], maps[:, 0, :, :4])  # These have no past.


@torch.no_grad()
def test_a_large_correction_takes_the_confidence_away():
    refiner, present = late.AutoEncoder(2, 1), torch.ones(1, 2, 8, 8)
    refiner[-1].weight.zero_()
    for residual, confidence in ((0, 1), (1, 0.75), (3, 0)):
        refiner[-1].bias.fill_(residual)
        maps = refiner.correct(present, present[:, :1])
        assert maps.mean((0, 2, 3)).tolist() == [1 + residual, confidence]
