"""The stages of `dain-live` that sharpen `accurate`, down to single pixels. They suit a GPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers
from st_stereo_ros.models.deep import Hourglass
from st_stereo_ros.models.interpolation import synthesis, tracking
from st_stereo_ros.models.interpolation.tracking import CARRIED
from st_stereo_ros.models.interpolation.warping import bilinear_warp

_WIDTHS = 64, 80, 96


class Tracker(tracking.Tracker):
    """Looks further, and at colour too, for small fast things that coarser levels lost."""

    def __init__(self, features: int) -> None:
        super().__init__(features + 16, 96, (1, 2, 4, 1), radius=4)
        self.colour = nn.Conv2d(3, 16, 4, 2, 1)

    def forward(  # type: ignore[override]
        self, features: Tensor, track: Tensor, hidden: Tensor, quarter: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take maps at 1/8, and the images at 1/4."""
        colour = self.colour(4 * quarter - 2)
        return super().forward(torch.cat([features, colour], 1), track, hidden)


class _Looker(nn.Module):
    """Reads two warped images, with cues at half their size."""

    def __init__(self, cues: int, outputs: int) -> None:
        super().__init__()
        self.look = nn.Conv2d(8, _WIDTHS[0], 4, 2, 1, bias=False)
        self.entry = nn.Conv2d(cues, _WIDTHS[0], 1)
        self.hourglass = Hourglass(*_WIDTHS)
        self.head = nn.Conv2d(_WIDTHS[0], outputs, 1)

    def _read(self, warped: Tensor, appearance: Tensor, *cues: Tensor) -> Tensor:
        first, second = warped.chunk(2)
        seen = layers.channels_last(torch.cat([appearance, 2 * (first + second - 1)], 1))
        entered = self.look(seen) + self.entry(layers.channels_last(torch.cat(cues, 1)))
        return self.hourglass(entered.relu_())[0]


class Refiner(_Looker):
    """Corrects a motion at half size for each pixel, so that its edges lie on the image's."""

    SIZES = 2, 2, 4, 2  # For each pixel: step, drift, shares of neighbours, lean and sharpness.

    def __init__(self) -> None:
        super().__init__(16 + 2 + 1 + 2 + 1 + 2 + CARRIED, 4 * sum(self.SIZES))

    def forward(
        self, images: Tensor, motion: Tensor, hidden: Tensor, time: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return a motion at the size of the 2Bx3xHxW images, and features at half of it."""
        flows, rest = motion[:, :4].detach(), motion[:, 4:]
        larger, around = layers.enlarge(2 * flows), tracking.differences(flows)
        warped = bilinear_warp(images, synthesis.stacked(larger))
        appearance = synthesis.appearance(warped)
        shift = synthesis.lucas_kanade(*appearance)
        features = self._read(
            warped,
            2 * layers.squash(torch.cat(appearance, 1), 0.08),
            2 * layers.squash(around, 0.5).flatten(1, 2),
            3 * shift,
            torch.sub(*tracking.outside(synthesis.stacked(flows)).chunk(2)),
            layers.squash(flows[:, 2:] - flows[:, :2], 4),
            (4 * time - 2).expand_as(rest[:, :1]),
            rest,
            hidden,
        )
        output = self.head(features).float().unflatten(1, (-1, 4))
        step, drift, borrow, change = output.split(self.SIZES, 1)
        time = time[..., None]
        step, drift = 0.4 * step + 0.5 * shift[:, :, None], 0.4 * drift * (time * (1 - time))
        moves = torch.cat([drift - time * step, drift + (1 - time) * step], 1)
        moves = moves + 0.5 * (borrow[:, :, None] * around[:, :, :, None]).sum(1)
        changes = functional.pixel_shuffle(torch.cat([moves, change], 1).flatten(1, 2), 2)
        return torch.cat([larger, layers.enlarge(rest)], 1) + changes, features


class Context(_Looker):
    """Shows the synthesiser what lies around each pixel of the warped frames."""

    def __init__(self, outputs: int) -> None:
        super().__init__(_WIDTHS[0], outputs)

    def forward(self, warped: Tensor, features: Tensor) -> Tensor:
        """Take 2Bx3xHxW images and the refiner's features; return features at half size."""
        appearance = synthesis.relative_appearance(warped)[0]
        return self.head(self._read(warped.detach(), appearance, features))
