"""The stages of `dain-live` that do not depend on time: features, flow and depth order.

Both frames share the batch axis, the first frames ahead of the second. A *track* is 2Bx5xhxw:
flow to the other frame in cells, the logit of that flow being right, the logarithm of relative
nearness, and the logarithm of the factor by which the surface comes nearer.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers
from st_stereo_ros.models.flow import local_correlation, mean_offset
from st_stereo_ros.models.interpolation.warping import bilinear_warp

SEARCH_RADIUS = 4
CARRIED = 8  # Hidden channels that one stage hands to the next.
_TRACK = 5


def swap(maps: Tensor) -> Tensor:
    """Exchange the two frames."""
    return torch.cat(maps.chunk(2)[::-1])


def window_offsets(like: Tensor, radius: int) -> Tensor:
    """Return the column and row offset of each score of a local correlation, as 2xKx1x1."""
    steps = torch.arange(-radius, radius + 1, device=like.device, dtype=torch.float32)
    return torch.stack(torch.meshgrid(steps, steps, indexing='xy')).reshape(2, -1, 1, 1)


def expected_offset(logits: Tensor, radius: int) -> Tensor:
    """Return the Bx2xHxW mean offset under BxKxHxW logits over a window."""
    return mean_offset(logits, window_offsets(logits, radius))


def differences(maps: Tensor) -> Tensor:
    """Return how BxCxHxW maps differ two cells left, right, up and down, as Bx4xCxHxW."""
    padded = functional.pad(maps, (2, 2, 2, 2), 'replicate')
    rows, columns = padded[:, :, 2:-2], padded[..., 2:-2]
    around = [rows[..., :-4], rows[..., 4:], columns[:, :, :-4], columns[:, :, 4:]]
    return torch.cat(around, 1).unflatten(1, (4, -1)) - maps[:, None]


def outside(flow: Tensor) -> Tensor:
    """Return how far each cell's flow leaves the map, softly from 0 to 1, as Bx1xHxW."""
    grid = layers.cell_grid(flow)
    centre = grid[..., -1:, -1:] / 2
    return ((grid - centre + flow).abs() - centre).amax(1, keepdim=True).clamp(0, 1)


def relative_nearness(disparity: Tensor) -> Tensor:
    """Turn 2Bx1xHxW inverse depth in any unit, zero where unknown, into a track's nearness."""
    sums = torch.cat([disparity, (disparity > 0).float()], 1).sum((2, 3), keepdim=True)
    total, count = (sums + swap(sums)).split(1, 1)
    return (disparity * count / (total + 1e-12) + 0.1).log()


class Trunk(nn.Module):
    """Mixes cues, passes them through residual convolutions, and reads float32 answers."""

    def __init__(self, inputs: int, width: int, dilations: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.entry = nn.Conv2d(inputs, width, 1)
        self.mix = nn.ModuleList(
            nn.Conv2d(width, width, 3, 1, d, d, bias=False) for d in dilations
        )
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, *cues: Tensor, look: Tensor | None = None) -> Tensor:
        """Take maps whose channels add up to `inputs`, and a `look` that has `width` already."""
        hidden = torch.cat(cues, 1)
        hidden = self.entry(layers.channels_last(hidden) if hidden.is_cuda else hidden)
        hidden = (hidden if look is None else hidden + look).relu()
        for layer in self.mix:
            hidden = hidden + functional.leaky_relu(layer(hidden), 0.1)
        return self.head(hidden).float().contiguous()


class Pyramid(nn.Module):
    """Stacks the two frames, scales them to 0..1 and shrinks them."""

    def forward(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return 2Bx3xHxW images at full, half and quarter size."""
        full = torch.cat([first, second]).contiguous() / 255
        half = functional.interpolate(full, scale_factor=0.5, mode='bilinear')
        return full, half, functional.interpolate(half, scale_factor=0.5, mode='bilinear')


class Encoder(nn.Module):
    """Describes half-size images at 1/4 size and at each further halving."""

    def __init__(self, widths: tuple[int, ...], *, skip: int = 0) -> None:
        """`skip` is the number of fine levels that get one convolution and are not returned."""
        super().__init__()
        self.skip = skip
        # An even kernel keeps a cell's centre where bilinear resizing expects it.
        self.edges = nn.Conv2d(3, widths[0], 4, 2, bias=False)
        self.shrink = nn.ModuleList(nn.Conv2d(*p, 4, 2, 1) for p in itertools.pairwise(widths))
        self.mix = nn.ModuleList(layers.conv(width, width) for width in widths[skip:])

    def forward(self, half: Tensor) -> tuple[Tensor, ...]:
        """Return the levels, finest first."""
        # Filters that sum to zero, then squashed, see the same in shadow as in sunlight.
        edges = self.edges.weight - self.edges.weight.mean((2, 3), keepdim=True)
        padded = functional.pad(half - 0.5, (1, 1, 1, 1), 'replicate')
        features, levels = 2 * layers.squash(functional.conv2d(padded, edges, stride=2), 0.04), []
        for level in range(len(self.shrink) + 1):
            if level:
                features = functional.leaky_relu(self.shrink[level - 1](features), 0.1)
            if level >= self.skip:
                features = features + self.mix[level - self.skip](features)
                levels.append(features)
        return tuple(levels)


class Search(nn.Module):
    """Finds flow of up to 128 px each way at 1/32 size, and tells a scene cut."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.sizes = [(2 * SEARCH_RADIUS + 1) ** 2, _TRACK, CARRIED, 1]
        self.describe = nn.Conv2d(features, 32, 1)
        self.trunk = Trunk(self.sizes[0] + features, width, (1, 2, 1), sum(self.sizes))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return a track, hidden channels, the Bx1x1x1 logit of a cut, and the search's logits."""
        descriptors = layers.unit_length(self.describe(features)).contiguous()
        scores = 3 * local_correlation(descriptors, swap(descriptors), SEARCH_RADIUS)
        logits, track, hidden, cut = self.trunk(scores, features).split(self.sizes, 1)
        logits = 2 * (logits + scores)
        # Sharpening keeps a second, false peak from pulling the mean away.
        flow = expected_offset(1.5 * logits, SEARCH_RADIUS) + 0.2 * track[:, :2]
        track = torch.cat([flow, track[:, 2:4], 0.05 * track[:, 4:]], 1)
        return track, hidden, torch.cat(cut.chunk(2), 1).mean((1, 2, 3), keepdim=True), logits


class Tracker(nn.Module):
    """Corrects a track at the size of its features, which is the track's own or twice that."""

    def __init__(
        self, features: int, width: int, dilations: tuple[int, ...], radius: int = 2
    ) -> None:
        super().__init__()
        self.radius, inputs = radius, (2 * radius + 1) ** 2 + 15 + CARRIED + features
        self.describe = nn.Conv2d(features, 16, 1)
        self.trunk = Trunk(inputs, width, dilations, 10 + CARRIED)

    def forward(self, features: Tensor, track: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the better track and its hidden channels."""
        factor = int(features.shape[2]) // int(track.shape[2])
        state = torch.cat([track[:, :2].detach() * factor, track[:, 2:], hidden], 1)
        state = layers.enlarge(state) if factor > 1 else state
        flow, beliefs, hidden = state.split([2, 3, CARRIED], 1)
        flow = flow.detach()
        descriptors = layers.unit_length(self.describe(features)).contiguous()
        there = bilinear_warp(swap(torch.cat([descriptors, flow], 1)), flow)
        scores = 3 * local_correlation(descriptors, there[:, :-2], self.radius)
        around = differences(flow)
        cues = torch.cat([around.flatten(1, 2), flow + there[:, -2:], flow / 8], 1)
        cues = torch.cat([cues, 4 * _stretch(flow, around), beliefs[:, :1] / 4], 1)
        output = self.trunk(scores, 2 * layers.squash(cues, 0.5), outside(flow), hidden, features)
        step, trust, borrow, change, growth, hidden = output.split([2, 1, 4, 2, 1, CARRIED], 1)
        flow = flow + 0.3 * step + trust.sigmoid() * expected_offset(3 * scores, self.radius)
        # Taking a neighbour's flow is far easier to learn than making up the same jump.
        flow = flow + 0.25 * (borrow[:, :, None] * around).sum(1)
        return torch.cat([flow, beliefs + torch.cat([change, 0.05 * growth], 1)], 1), hidden


def _stretch(flow: Tensor, around: Tensor) -> Tensor:
    """Return the expansion across the flow's direction, which slanted surfaces do not affect."""
    u, v = layers.unit_length(flow).split(1, 1)
    change = u * (around[:, 3] - around[:, 2]) - v * (around[:, 1] - around[:, 0])
    return (u * change[:, 1:] - v * change[:, :1]) / 4


class MeasuredOrder(nn.Module):
    """Puts measured nearness in the place of a track's estimate, wherever there is some."""

    def forward(self, track: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Take each frame's Bx1xHxW disparity; what is not positive and finite is unknown."""
        disparity = torch.cat([first, second])
        known = (disparity > 0) & (disparity < torch.inf)
        maps = torch.cat([torch.where(known, disparity, 0.0), known.float()], 1)
        cell = int(first.shape[2]) // int(track.shape[2])
        total, share = functional.avg_pool2d(maps, cell).split(1, 1)
        measured = relative_nearness(total / share.clamp(min=1e-6))
        nearness = torch.where(share > 0, measured, track[:, 3:4])
        return torch.cat([track[:, :3], nearness, track[:, 4:]], 1)
