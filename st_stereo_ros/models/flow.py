"""A small coarse-to-fine optical flow network that runs on features which exist already."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers

_CHANNELS = 16
_RADII = (1, 1, 3)  # Cells searched at 1/8, 1/16 and 1/32.
_WIDTHS = (16, 32, 48)
_CARRIED = 8  # Channels handed to the next level: flow, reliability and five free ones.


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
            levels.append(layers.unit_length(describe(features)).float())
        return tuple(levels)


def local_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Correlate each cell of BxCxHxW `first` with the square of cells around it in `second`."""
    height, width = first.shape[2:]
    padded, size = functional.pad(second, (radius,) * 4), 2 * radius + 1
    shifts = [padded[..., y : y + height, x : x + width] for y in range(size) for x in range(size)]
    return (torch.stack(shifts, 2) * first[:, :, None]).sum(1)


class FlowDecoder(nn.Module):
    """Estimates flow between two pyramids; the coarsest search reaches about 110 px."""

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(
                layers.conv((2 * radius + 1) ** 2 + _CARRIED - 1, width),
                nn.ReLU(),
                layers.conv(width, width, dilation=2),
                nn.ReLU(),
                layers.conv(width, _CARRIED),
            )
            for radius, width in zip(_RADII, _WIDTHS, strict=True)
        )

    def forward(self, first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> list[Tensor]:
        """Return Bx3xHxW for each level, finest first.

        The channels are flow from `first` to `second` in pixels of the image, and the logit of
        that flow being right.
        """
        estimates: list[Tensor] = []
        flow = torch.zeros_like(first[2][:, :2])
        carried = torch.zeros_like(first[2][:, : _CARRIED - 1])
        for level in (2, 1, 0):
            cell = 8 << level
            target = second[level] if level == 2 else layers.warp(second[level], flow / cell)
            scores = local_correlation(first[level], target, _RADII[level])
            output = self.levels[level](torch.cat([3 * scores, carried], 1)).float()
            flow = flow + output[:, :2] * (cell / 2)
            estimates.insert(0, torch.cat([flow, output[:, 2:3]], 1))
            if level:
                # Showing how flow departs from its surroundings lets the next level smooth it.
                roughness = layers.squash((flow - layers.local_mean(flow)).detach(), cell / 8)
                larger = layers.enlarge(torch.cat([flow.detach(), roughness, output[:, 2:7]], 1))
                flow, carried = larger[:, :2], larger[:, 2:]
        return estimates
