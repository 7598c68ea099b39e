"""Projection and warping, against slow loops and the supplement's equations."""

import itertools
import math

import numpy as np
import pytest
import torch

from st_stereo_ros.models.flow import local_correlation
from st_stereo_ros.models.interpolation.projection import fill_holes, project_flow, splat
from st_stereo_ros.models.interpolation.warping import adaptive_warp, bilinear_warp, sharp_warp
from st_stereo_ros.models.layers import cell_grid

H, W = 6, 9
PIXELS = list(itertools.product(range(H), range(W)))


def maps(seed, channels, low, high, batch=1):
    return torch.tensor(np.random.default_rng(seed).uniform(low, high, (batch, channels, H, W)))


def arrivals(flow, time):
    """List the source pixels that reach each pixel."""
    found = {pixel: [] for pixel in PIXELS}
    for y, x in PIXELS:
        u, v = x + time * float(flow[0, y, x]), y + time * float(flow[1, y, x])
        if 0 <= u <= W - 1 and 0 <= v <= H - 1:
            for dy, dx in itertools.product((0, 1), repeat=2):
                found[min(int(v) + dy, H - 1), min(int(u) + dx, W - 1)].append((y, x))
    return found


def slow_fill(values, covered):
    filled = values.clone()
    for y, x in PIXELS:
        if not covered[y, x]:
            lines = (
                [(y, i) for i in reversed(range(x))],
                [(y, i) for i in range(x, W)],
                [(i, x) for i in reversed(range(y))],
                [(i, x) for i in range(y, H)],
            )
            nearest = [p for line in lines for p in [p for p in line if covered[p]][:1]]
            filled[:, y, x] = sum(values[:, j, i] for j, i in nearest) / max(len(nearest), 1)
    return filled


def slow_projection(flow, nearness, time, hard, fill):
    result, covered = torch.zeros_like(flow), np.zeros((H, W), bool)
    for (y, x), sources in arrivals(flow, time).items():
        if sources:
            sources = [max(sources, key=lambda p: nearness[p])] if hard else sources
            total = sum(nearness[j, i] * flow[:, j, i] for j, i in sources)
            result[:, y, x] = -time * total / sum(nearness[p] for p in sources)
            covered[y, x] = True
    return slow_fill(result, covered) if fill else result


@pytest.mark.parametrize('hard', [False, True])
@pytest.mark.parametrize('fill', [False, True])
def test_projection_matches_a_loop_at_any_time(hard, fill):
    times = [0, 0.13, 0.5, 0.8, 1]
    flow, nearness = maps(0, 2, -7, 7, len(times)), maps(1, 1, 0.01, 5, len(times))
    time = torch.tensor(times, dtype=torch.float64).view(-1, 1, 1, 1)
    projected = project_flow(flow, nearness, time, hard=hard, fill=fill)
    assert (projected[2:] == 0).any() != fill
    for i, t in enumerate(times):
        expected = slow_projection(flow[i], nearness[i, 0], t, hard, fill)
        torch.testing.assert_close(projected[i], expected)


@pytest.mark.parametrize('share', [0, 0.03, 0.3, 1])
def test_holes_take_the_nearest_covered_pixels(share):
    values, covered = maps(2, 3, -1, 1), maps(3, 1, 0, 1) < share
    torch.testing.assert_close(fill_holes(values, covered)[0], slow_fill(values[0], covered[0, 0]))


def test_projection_has_the_gradients_of_equations_1_to_4():
    flow, depth, time = maps(4, 2, -4, 4), maps(5, 1, 0.5, 9), 0.4
    by_flow, by_depth = torch.autograd.functional.jacobian(
        lambda f, d: project_flow(f[None], 1 / d[None, None], time, fill=False)[0],
        (flow[0], depth[0, 0]),
    )
    flow, weight = flow[0], 1 / depth[0, 0]
    flow_terms, depth_terms = torch.zeros_like(by_flow), torch.zeros_like(by_depth)
    for (y, x), sources in arrivals(flow, time).items():
        total = sum(weight[p] for p in sources)
        moved = sum(weight[j, i] * flow[:, j, i] for j, i in sources)
        for j, i in sources:
            flow_terms[:, y, x, :, j, i] += -time * weight[j, i] / total * torch.eye(2)
            by_weight = -time * (flow[:, j, i] * total - moved) / total**2
            depth_terms[:, y, x, j, i] += by_weight * -(depth[0, 0, j, i] ** -2)
    torch.testing.assert_close(by_flow, flow_terms)
    torch.testing.assert_close(by_depth, depth_terms)


def test_bilinear_shares_split_a_point_by_distance():
    places, one = torch.tensor([[[2.25], [1.5]]]), torch.ones(1, 1, 1)
    means, total = splat(7 * one, places, one, (H, W), bilinear=True)
    assert total[0, 0, 1:3, 2:4].flatten() == pytest.approx([0.375, 0.125] * 2, abs=0.002)
    torch.testing.assert_close(means, 7.0 * (total > 0))


def slow_warp(image, flow, kernels, keep_outside):
    result = torch.zeros_like(image)
    for y, x in PIXELS:
        u, v = flow[:, y, x].tolist()
        inside = 0 <= x + u <= W - 1 and 0 <= y + v <= H - 1 and abs(u) < W / 2 and abs(v) < H / 2
        if keep_outside and not inside:
            result[:, y, x] = image[:, y, x]
            continue
        for tap, (rv, ru) in enumerate(itertools.product((-1, 0, 1, 2), repeat=2)):
            share = (u % 1 if ru > 0 else 1 - u % 1) * (v % 1 if rv > 0 else 1 - v % 1)
            row = min(max(y + math.floor(v) + rv, 0), H - 1)
            column = min(max(x + math.floor(u) + ru, 0), W - 1)
            result[:, y, x] += share * kernels[tap, y, x] * image[:, row, column]
    return result


def plain_kernels():
    kernels = torch.zeros(1, 16, H, W, dtype=torch.float64)
    kernels[:, [5, 6, 9, 10]] = 1
    return kernels


@pytest.mark.parametrize('reach', [0, 1.5, 6])
def test_both_warps_match_a_loop(reach):
    image, flow, kernels = maps(6, 3, 0, 1, 2), maps(7, 2, -reach, reach, 2), maps(8, 16, -1, 1, 2)
    for i in range(2):
        expected = slow_warp(image[i], flow[i], kernels[i], True)
        torch.testing.assert_close(adaptive_warp(image, flow, kernels)[i], expected)
        expected = slow_warp(image[i], flow[i], plain_kernels()[0], False)
        torch.testing.assert_close(bilinear_warp(image, flow)[i], expected, atol=1e-5, rtol=0)


def test_the_sharp_warp_is_an_adaptive_warp():
    image, flow, sharpness = maps(9, 3, 0, 1), maps(10, 2, -3, 3), maps(11, 1, -1, 2)
    s, a = flow % 1, -0.75
    r = 1 - s
    # The cubic kernel's taps, each divided by its bilinear coefficient.
    taps = [a * s * r, 1 + s - (a + 2) * s * s, 1 + r - (a + 2) * r * r, a * s * r]
    across, down = torch.stack(taps, 2).unbind(1)
    cubic = (down[:, :, None] * across[:, None]).flatten(1, 2)
    expected = slow_warp(image[0], flow[0], plain_kernels().lerp(cubic, sharpness)[0], False)
    torch.testing.assert_close(sharp_warp(image, flow, sharpness)[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ('layer', 'channels'),
    [
        (lambda _, flow, nearness: project_flow(flow, nearness, 0.3), 1),
        (lambda _, flow, nearness: project_flow(flow, nearness, 0.7, hard=True), 1),
        (adaptive_warp, 16),
        (sharp_warp, 1),
        (lambda image, flow, _: bilinear_warp(image, flow), 1),
    ],
)
def test_gradients_agree_with_finite_differences(layer, channels):
    inputs = maps(12, 2, 0, 1), maps(13, 2, -4, 4), maps(14, channels, 0.2, 2)
    assert torch.autograd.gradcheck(layer, [x.requires_grad_() for x in inputs], fast_mode=True)


def test_flow_that_is_not_finite_stays_in_its_own_pixels():
    places = cell_grid(torch.zeros(1, 1, H, W)).flatten(2)
    places[0, :, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    one = torch.ones(1, 1, H * W)
    means, _ = splat(one, places, one, (H, W))
    assert (means[0, 0, 1:] == 1).all()


@pytest.mark.filterwarnings('ignore::torch.jit.TracerWarning')
def test_local_correlation_is_the_same_in_a_loop_and_when_traced():
    first, second = torch.randn(2, 2, 4, 5, 11, generator=torch.Generator().manual_seed(0))
    padded = torch.nn.functional.pad(second, (2, 2, 2, 2))
    shifts = [padded[..., y : y + 5, x : x + 11] for y in range(5) for x in range(5)]
    expected = torch.stack([(first * shift).sum(1) for shift in shifts], 1)
    traced = torch.jit.trace(lambda a, b: local_correlation(a, b, 2), (first, second))
    for found in (local_correlation(first, second, 2), traced(first, second)):
        torch.testing.assert_close(found, expected)
