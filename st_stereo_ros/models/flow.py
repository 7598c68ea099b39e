"""A small coarse-to-fine optical flow network that runs on features which exist already."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers

_CHANNELS = 16
SEARCH_RADIUS = 3
_SEARCHED = (2 * SEARCH_RADIUS + 1) ** 2
_STRIP = 8  # Cells.
_CARRIED = 5  # Channels handed to the next level; the first is reliability.


class FlowPyramid(nn.Module):
    """Describes one frame at 1/8, 1/16 and 1/32 from its features at 1/4."""

    def __init__(self, features: int) -> None:
        super().__init__()
        sizes = (features, 16, 32, 48)
        self.shrink = nn.ModuleList(layers.conv(*sizes[i : i + 2], stride=2) for i in range(3))
        self.describe = nn.ModuleList(layers.conv(size, _CHANNELS) for size in sizes[1:])

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return the three levels' descriptors, finest first."""
        levels = []
        for shrink, describe in zip(self.shrink, self.describe, strict=True):
            features = shrink(features).relu()
            levels.append(layers.unit_length(describe(features)).contiguous())
        return tuple(levels)


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Correlate each cell of BxCxHxW `first` with the square of cells around it in `second`."""
    height, width = first.shape[2:]
    if torch.jit.is_tracing():
        return _correlate_by_strips(first, second, radius)
    windows = functional.pad(second, (radius,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    return (windows * first[:, :, None, None]).sum(1).flatten(1, 2)


def _correlate_by_strips(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Give the same by small matrix products, which OpenVINO runs several times as fast."""
    height, width = map(int, first.shape[2:])
    spare, steps, span = -width % _STRIP, torch.arange(2 * radius + 1), _STRIP + 2 * radius
    here = functional.pad(first.permute(0, 2, 3, 1), (0, 0, 0, spare)).unflatten(2, (-1, _STRIP))
    there = functional.pad(
        second.permute(0, 2, 3, 1), (0, 0, radius, radius + spare, radius, radius)
    )
    columns = torch.arange(0, width, _STRIP)[:, None] + torch.arange(span)
    there = there.index_select(2, columns.flatten()).unflatten(2, (-1, span))
    scores = torch.cat(
        [there[:, y : y + height] for y in range(2 * radius + 1)], 3
    ) @ here.transpose(3, 4)
    cells = torch.arange(_STRIP)
    wanted = (steps[:, None, None] * span + steps[:, None] + cells) * _STRIP + cells
    scores = scores.flatten(3).index_select(3, wanted.flatten()).unflatten(3, (-1, _STRIP))
    return scores.permute(0, 3, 1, 2, 4).flatten(3)[..., :width]


def search_offsets(like: Tensor) -> Tensor:
    """Return the flow in pixels that each cell of the coarse search stands for, as 2xKx1x1."""
    steps = torch.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1, device=like.device) * 32.0
    return torch.stack(torch.meshgrid(steps, steps, indexing='xy')).reshape(2, -1, 1, 1)


def mean_offset(logits: Tensor, offsets: Tensor) -> Tensor:
    """Return the Bx2xHxW mean of 2xKx1x1 offsets under BxKxHxW logits."""
    shares = logits.float().softmax(1)
    with torch.autocast(logits.device.type, enabled=False):
        return (offsets.flatten(1) @ shares.flatten(2)).unflatten(2, logits.shape[2:])


def _block(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        layers.conv(inputs, width),
        nn.ReLU(),
        layers.conv(width, width, dilation=2),
        nn.ReLU(),
        layers.conv(width, outputs),
    )


class FlowDecoder(nn.Module):
    """Searches about 100 px each way at 1/32, and corrects the result at 1/16 and 1/8."""

    def __init__(self) -> None:
        super().__init__()
        self.search = _block(_SEARCHED, 48, _SEARCHED + _CARRIED)
        self.levels = nn.ModuleList(_block(9 + 2 + _CARRIED, w, 2 + _CARRIED) for w in (32, 16))

    def forward(self, *pyramids: Tensor) -> tuple[Tensor, ...]:
        """Take one frame's three levels, then another's.

        Returns:
            Bx3xHxW at 1/8 and at 1/16: flow from the first frame to the second in pixels of the
            image, and the logit of that flow being right. Then the coarse search's logits.
        """
        first, second = pyramids[:3], pyramids[3:]
        scores = 3 * local_correlation(first[2], second[2], SEARCH_RADIUS)
        logits, carried = self.search(scores).float().split([_SEARCHED, _CARRIED], 1)
        logits = logits + 2 * scores
        # Sharpening keeps a second, false peak from pulling the mean away.
        flow = mean_offset(1.5 * logits, search_offsets(logits))
        estimates = [logits]
        for level, block in zip((1, 0), self.levels, strict=True):
            cell, flow = 8 << level, flow.detach()
            # Showing how flow departs from its surroundings lets this level smooth it.
            roughness = layers.squash(flow - layers.local_mean(flow), cell / 4)
            larger = layers.enlarge(torch.cat([flow, roughness, carried], 1))
            flow = larger[:, :2]
            scores = local_correlation(first[level], layers.warp(second[level], flow / cell), 1)
            output = block(torch.cat([3 * scores, larger[:, 2:]], 1)).float()
            flow, carried = flow + output[:, :2] * (cell / 2), output[:, 2:]
            estimates.insert(0, torch.cat([flow, carried[:, :1]], 1))
        return tuple(estimates)
