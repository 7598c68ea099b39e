"""The stages of `dain-live` that make the frame at one time.

A *motion* is Bx6xhxw on the grid of that frame: the flows to the first and the second frame in
cells, the logit by which the blend leans to the second, and the kernels' sharpness less one.
Every change to a flow vanishes at its own frame's time, so times 0 and 1 give the frames back.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers
from st_stereo_ros.models.flow import local_correlation
from st_stereo_ros.models.interpolation import tracking
from st_stereo_ros.models.interpolation.projection import fill_holes, splat
from st_stereo_ros.models.interpolation.tracking import CARRIED, Trunk
from st_stereo_ros.models.interpolation.warping import bilinear_warp, sharp_warp

CUT_LOGIT = 1.5  # A false cut costs more than a missed one.
_NOISE = 0.03  # Cells.


def stacked(flows: Tensor) -> Tensor:
    """Turn the Bx4xHxW flows to both frames into 2Bx2xHxW."""
    return torch.cat(flows.chunk(2, 1))


class Clock(nn.Module):
    """Moves the time to the nearer frame's across a scene cut."""

    def forward(self, time: Tensor, cut: Tensor) -> Tensor:
        """Take and return Bx1x1x1."""
        return torch.where(cut > CUT_LOGIT, (time > 0.5).float(), time)


class Projector(nn.Module):
    """Projects both frames' tracks onto one grid at time t, where each fills the other's holes."""

    hard = False

    def forward(self, track: Tensor, hidden: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """Return a motion and its hidden channels."""
        flow, sure, nearness, growth = track.split([2, 1, 1, 1], 1)
        elapsed = torch.cat([time, 1 - time])
        # What approaches at a steady speed covers less of its way across the image at first.
        share = elapsed / (elapsed + (1 - elapsed) * growth.clamp(-1, 1).exp())
        step = share * flow.detach()
        weights = (2 * nearness.clamp(-3, 3)).exp() * (sure.sigmoid() + 0.02)
        points = torch.cat(
            [layers.cell_grid(flow) + step, weights, sure.sigmoid(), hidden[:, 3:]], 1
        )
        home, away = (-step).chunk(2), (flow.detach() - step).chunk(2)
        first, second = points.chunk(2)
        side = torch.ones_like(first[:, :1])
        first = torch.cat([first, -side, home[0], away[0]], 1)
        second = torch.cat([second, side, away[1], home[1]], 1)
        points = torch.cat([first, second], 2).flatten(2)
        size = int(track.shape[2]), int(track.shape[3])
        maps, total = splat(
            points[:, 3:], points[:, :2], points[:, 2:3], size, hard=self.hard, bilinear=True
        )
        flows, covered = fill_holes(maps[:, -4:], total > 0), (total > 0).float()
        motion = torch.cat([flows, torch.zeros_like(flows[:, :2])], 1)
        return motion, torch.cat([maps[:, :-4], covered], 1)


class HardProjector(Projector):
    """Keeps only the nearest surface where flows meet, for comparison."""

    hard = True


def appearance(warped: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return how 2Bx3xHxW warped images differ, and the slopes across and down of their sum."""
    first, second = warped.chunk(2)
    grey = functional.pad(torch.add(*warped.mean(1, True).chunk(2)), (1, 1, 1, 1), 'replicate')
    across = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]
    return first - second, across, grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]


def relative_appearance(warped: Tensor) -> tuple[Tensor, Tensor]:
    """Return the appearance over its local contrast, as Bx5xHxW, and that contrast."""
    looks = torch.cat(appearance(warped.detach()), 1)
    contrast = layers.local_mean(looks.abs().mean(1, keepdim=True))
    return looks / (contrast + 0.004), contrast


def lucas_kanade(gap: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Return the shift that would close an appearance's gap, in cells of 2x2 pixels.

    This gives a network sub-pixel precision that it would take long to learn.
    """
    gap = gap.mean(1, keepdim=True)
    products = [across * across, across * down, down * down, across * gap, down * gap]
    moments = layers.local_mean(functional.avg_pool2d(torch.cat(products, 1), 2))
    xx, xy, yy, x, y = moments.split(1, 1)
    damping = 0.05 * (xx + yy) + 2e-4
    xx, yy = xx + damping, yy + damping
    shift = torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)
    return (2 * shift).clamp(-1, 1)


class Refiner(nn.Module):
    """Corrects a motion by comparing the two frames as it warps them."""

    def __init__(self, features: int, width: int, dilations: tuple[int, ...]) -> None:
        """With no `features`, only the images are compared."""
        super().__init__()
        self.look = nn.Conv2d(5, width, 4, 2, 1, bias=False)
        self.describe = nn.Conv2d(features, 16, 1) if features else None
        inputs = 8 + 2 + 1 + 2 + CARRIED + (9 + 32 if features else 0)
        self.sizes = [2, 2, 1, 1, 4, 2, CARRIED]
        self.trunk = Trunk(inputs, width, dilations, sum(self.sizes))

    def forward(
        self, images: Tensor, motion: Tensor, hidden: Tensor, time: Tensor, *features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return a motion and hidden channels at half the size of the 2Bx3xHxW images.

        The motion given is that size or half of it, and any features are that size.
        """
        factor = int(images.shape[2]) // int(motion.shape[2]) // 2
        flows, rest = motion[:, :4].detach() * factor, torch.cat([motion[:, 4:], hidden], 1)
        if factor > 1:
            flows, rest = layers.enlarge(flows), layers.enlarge(rest)
        both, whole = stacked(flows), flows[:, 2:] - flows[:, :2]
        looks = appearance(bilinear_warp(images, layers.enlarge(2 * both)))
        shift, around = lucas_kanade(*looks), tracking.differences(flows)
        cues = [
            2 * layers.squash(around[:, :, 2:] - around[:, :, :2], 0.5).flatten(1, 2),
            3 * shift,
            torch.sub(*tracking.outside(both).chunk(2)),
            rest,
        ]
        if self.describe is not None:
            descriptors = layers.unit_length(self.describe(features[0])).contiguous()
            here, there = bilinear_warp(descriptors, both).chunk(2)
            cues += [3 * local_correlation(here, there, 1), 3 * here, 3 * there]
        look = self.look((10 * torch.cat(looks, 1)).tanh())
        output = self.trunk(*cues, look=look).split(self.sizes, 1)
        step, drift, lag, trust, borrow, change, hidden = output
        step = 0.2 * step + (0.5 + trust) * shift
        drift = (0.2 * drift + 0.05 * lag * whole) * (time * (1 - time))
        flows = flows + torch.cat([drift - time * step, drift + (1 - time) * step], 1)
        flows = flows + 0.25 * (borrow[:, :, None] * around).sum(1)
        return torch.cat([flows, rest[:, :2] + change], 1), hidden


class Smoother(nn.Module):
    """Takes the noise out of a motion, and leaves the edges of its flows."""

    def forward(self, motion: Tensor) -> Tensor:
        """Move each cell towards a mean of those around; a flow by at most `_NOISE`."""
        padded = functional.pad(motion, (1, 1, 1, 1), 'replicate')
        mean = functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)
        flows = motion[:, :4] + (mean - motion)[:, :4].clamp(-_NOISE, _NOISE)
        return torch.cat([flows, mean[:, 4:]], 1)


class Warper(nn.Module):
    """Warps both frames at full size with adaptive kernels."""

    def forward(self, images: Tensor, motion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the 2Bx3xHxW warped images, their 2Bx2xHxW flows and the Bx1xHxW lean."""
        factor = int(images.shape[2]) // int(motion.shape[2])
        motion = layers.enlarge(motion, factor) if factor > 1 else motion
        flows, (lean, sharpness) = stacked(motion[:, :4]) * factor, motion[:, 4:].split(1, 1)
        return self._warp(images, flows, torch.cat([sharpness + 1] * 2)), flows, lean

    def _warp(self, images: Tensor, flows: Tensor, sharpness: Tensor) -> Tensor:
        return sharp_warp(images, flows, sharpness)


class BilinearWarper(Warper):
    """Ignores the kernels, for comparison."""

    def _warp(self, images: Tensor, flows: Tensor, sharpness: Tensor) -> Tensor:
        return bilinear_warp(images, flows)


def _blend(warped: Tensor, lean: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    odds = time * lean.clamp(-10, 10).exp()
    share = odds / (odds + (1 - time))
    first, second = warped.chunk(2)
    return torch.lerp(first, second, share), share


class Blender(nn.Module):
    """Mixes the warped frames."""

    def forward(self, warped: Tensor, lean: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Bx3xHxW frame in about 0..255, and the second frame's Bx1xHxW share."""
        frame, share = _blend(warped, lean, time)
        return 255 * frame, share


class Synthesiser(nn.Module):
    """Mixes the warped frames pixel by pixel, and adds a residual."""

    def __init__(self, width: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.look = nn.Conv2d(5, width, 4, 2, 1, bias=False)
        self.trunk = Trunk(2 + CARRIED, width, dilations, 4 * 4)

    def forward(
        self,
        warped: Tensor,
        lean: Tensor,
        time: Tensor,
        motion: Tensor,
        hidden: Tensor,
        *context: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return what `Blender` does. The motion and all that follows it are at half size."""
        # The residual scales with local contrast, so it can draw nothing on a flat sky.
        looks, contrast = relative_appearance(warped)
        look = sum(context, self.look(looks))
        output = functional.pixel_shuffle(self.trunk(motion[:, 4:], hidden, look=look), 2)
        frame, share = _blend(warped, lean + output[:, :1], time)
        return 255 * frame.addcmul(output[:, 1:], contrast * (4 * time * (1 - time))), share
