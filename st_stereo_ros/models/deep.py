"""The single-pair stages of `sts-live` at `accurate`: the plan of `stereo`, with room to think.

They are shaped for a GPU, where each kernel launch costs as much as a small convolution: few and
wide layers, channels in eights, and biases only where features enter.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers, stereo
from st_stereo_ros.models.matching import LEVELS_PER_BIN

HIDDEN = 64
GROUPS = 2  # Cost volumes: one of local texture, one of wide context.
SEARCH_RADIUS = 3
_FEATURES = 32
_NEIGHBOURS = [(y * d, x * d) for d in (1, 4) for y, x in ((-1, 0), (1, 0), (0, -1), (0, 1))]


class Residual(nn.Module):
    """Adds the result of two convolutions to its input."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, 1, dilation, dilation, bias=False)
        self.last = nn.Conv2d(width, width, 3, 1, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Keep the shape of BxCxHxW."""
        return features + self.last(self.first(features).relu_())


class Hourglass(nn.Module):
    """Halves the size once for each width after the first, and comes back with what it saw."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList(layers.conv(*pair, stride=2) for pair in pairs)
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2, bias=False) for a, b in pairs)
        self.before = Residual(widths[0])
        self.bottom = Residual(widths[-1], dilation=2)
        self.after = nn.ModuleList(Residual(width) for width in widths[:-1])

    def forward(self, features: Tensor) -> list[Tensor]:
        """Return the features at every size, the largest first."""
        levels = [self.before(features)]
        for down in self.down:
            levels.append(down(levels[-1]).relu_())
        levels[-1] = self.bottom(levels[-1])
        for index in reversed(range(len(self.up))):
            levels[index] = self.after[index](levels[index] + self.up[index](levels[index + 1]))
        return levels


class Encoder(nn.Module):
    """Describes both views at 1/4 size, the right one at every second column of pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = stereo.DetailFilter(16, 6, 2, 2)
        self.tone = nn.Conv2d(1, 8, 2, 2)
        self.mix = nn.Conv2d(16, 24, 3, 1, 1)
        self.patch = nn.Conv2d(24, _FEATURES, 4, (2, 1), 1)
        self.describe = nn.Conv2d(_FEATURES, GROUPS * _FEATURES, 3, 1, (1, 2), (1, 2), bias=False)
        self.enter = nn.Conv2d(24 + 8, 48, 4, 2, 1)
        self.hourglass = Hourglass(48, 64, 96, 112)
        self.widen = nn.Conv2d(48, _FEATURES, 1, bias=False)
        self.context = nn.Conv2d(48, HIDDEN, 1)

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        """Return both views' descriptors, and the left view's features at 1/4, 1/8 and 1/16.

        The descriptors are channels last, with the groups as consecutive samples of the batch.
        """
        count, images = len(left), torch.cat([left, right])
        detail = self.mix(layers.channels_last(2 * self.stem(images))).relu_()
        blocks = layers.channels_last(functional.pixel_unshuffle(images.float() / 128 - 1, 2))
        tone = functional.conv2d(blocks, self.tone.weight.view(8, 4, 1, 1), self.tone.bias)
        levels = self.hourglass(self.enter(torch.cat([detail, tone.relu_()], 1)).relu_())
        local, mixed = self.describe(self.patch(detail).relu_()).permute(0, 2, 3, 1).chunk(2, 3)
        wide = self.widen(levels[0]).permute(0, 2, 3, 1)
        between = (wide + wide.roll(-1, 2)) / 2
        wide = torch.stack([wide, between], 3).flatten(2, 3)[:, :, :-1]
        descriptors = torch.stack([local, mixed + wide], 1)
        return (
            descriptors[:count, :, :, ::2].flatten(0, 1).contiguous(),
            descriptors[count:].flatten(0, 1),
            *map(
                layers.channels_last,
                (self.context(levels[0][:count]), levels[1][:count], levels[2][:count]),
            ),
        )


def _conv3d(inputs: int, outputs: int, stride: int | tuple[int, int, int] = 1) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, 3, stride, 1, bias=inputs != outputs)


def _up3d(inputs: int, outputs: int, factor: int | tuple[int, int, int]) -> nn.ConvTranspose3d:
    return nn.ConvTranspose3d(inputs, outputs, factor, factor, bias=False)


class Aggregator(nn.Module):
    """A 3D hourglass that starts and ends at 1/4, where thin things still show."""

    def __init__(self) -> None:
        super().__init__()
        flat = 1, 2, 2
        self.guides = nn.ModuleList(
            nn.Conv2d(*sizes, 1) for sizes in ((HIDDEN, 16), (64, 32), (96, 48))
        )
        self.enter = nn.Conv2d(GROUPS * LEVELS_PER_BIN, 16, 3, 1, 1, bias=False)
        self.down8, self.down16 = _conv3d(16, 32, flat), _conv3d(32, 48, 2)
        self.down32, self.down64 = _conv3d(48, 64, 2), _conv3d(64, 64, flat)
        self.mix16, self.mix32, self.mix64 = (_conv3d(width, width) for width in (48, 64, 64))
        self.up32, self.up16 = _up3d(64, 64, flat), _up3d(64, 48, 2)
        self.up8, self.up4 = _up3d(48, 32, 2), _up3d(32, 16, flat)
        self.merge32, self.merge16, self.merge8 = (_conv3d(w, w) for w in (64, 48, 32))
        self.score = nn.Linear(16, 1, bias=False)

    def forward(self, volume: Tensor, *features: Tensor) -> tuple[Tensor, ...]:
        """Return what `stereo.Aggregator` does, with the logits at 1/4."""
        bins = volume.unflatten(0, (-1, GROUPS)).unflatten(4, (-1, LEVELS_PER_BIN))
        bins = bins.permute(0, 4, 2, 3, 1, 5).flatten(4)
        slices = self.enter(bins.flatten(0, 1).permute(0, 3, 1, 2)).relu_()
        gate4, gate8, gate16 = (
            4 * guide(level).sigmoid()[:, :, None]
            for guide, level in zip(self.guides, features, strict=True)
        )
        at4 = slices.unflatten(0, bins.shape[:2]).transpose(1, 2) * gate4
        at8 = self.down8(at4).relu_() * gate8
        at16 = self.mix16(self.down16(at8).relu_() * gate16).relu_()
        at32 = self.mix32(self.down32(at16).relu_()).relu_()
        wide = self.up32(self.mix64(self.down64(at32).relu_()).relu_())
        at32 = self.merge32(at32 + wide[..., : at32.shape[3], : at32.shape[4]]).relu_()
        at16 = self.merge16(self.up16(at32) + at16).relu_()
        at8 = self.merge8(self.up8(at16) + at8).relu_()
        at4 = (self.up4(at8) + at4).relu_()
        logits = self.score(at4.permute(0, 2, 3, 4, 1))[..., 0].float()
        best, second, shares = stereo.two_peaks(logits.detach().softmax(1))
        return torch.cat([best, layers.local_extremes(best, 3), second], 1), shares, logits


class Refiner(nn.Module):
    """Does the work of `stereo.Refiner`, and also sees the shape of the surface around."""

    def __init__(self) -> None:
        super().__init__()
        scores = GROUPS * stereo.HYPOTHESES * (2 * SEARCH_RADIUS + 1)
        self.enter = nn.Conv2d(scores + len(_NEIGHBOURS) + 8, HIDDEN, 1)
        self.hourglass = Hourglass(HIDDEN, 64, 64)
        self.head = nn.Conv2d(HIDDEN, 2 * stereo.HYPOTHESES + 1, 1)

    def forward(
        self, hypotheses: Tensor, scores: Tensor, shares: Tensor, memory: Tensor
    ) -> tuple[Tensor, ...]:
        """Run one step. `memory` is the context, or the hidden features of the step before."""
        best, (height, width) = hypotheses[:, :1], hypotheses.shape[2:]
        padded = functional.pad(best, (4,) * 4, mode='replicate')
        around = [
            padded[..., 4 + y : 4 + y + height, 4 + x : 4 + x + width] for y, x in _NEIGHBOURS
        ]
        gaps = torch.cat([*around, hypotheses[:, 1:], layers.local_mean(best, 5)], 1) - best
        room = 4 * torch.arange(width, device=best.device) - best  # Left in the right image.
        limits = layers.squash(torch.cat([best, room], 1), 12)
        cues = torch.cat([scores, layers.squash(gaps, 3), shares, limits], 1)
        mixed = (self.enter(layers.channels_last(cues)) + memory).relu_()
        hidden = self.hourglass(mixed)[0]
        disparity, certainty, corrected, logits = stereo.decide(hypotheses, self.head(hidden))
        return disparity, certainty, layers.channels_last(hidden), corrected, logits
