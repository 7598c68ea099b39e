"""The cost volume of `sts-live`, and look-ups in it.

A left cell is 4 px wide. Level `k` of the volume compares it with the right image at a disparity
of `FIRST_DISPARITY + LEVEL_STEP * k` px.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models.layers import unit_length

LEVEL_STEP = 2
FIRST_DISPARITY = -2  # A level below zero lets a peak at zero be seen from both sides.
LEVELS_PER_BIN = 4
_STRIP = 48  # Cells per matrix product; strips keep the cost linear in the image's width.


class CostVolume(nn.Module):
    """Correlates left descriptors with right ones along rows."""

    def forward(self, left: Tensor, right: Tensor, levels: int) -> tuple[Tensor, Tensor]:
        """Correlate BxHxWxC with BxHx(2W-1)xC descriptors, after scaling them to unit length.

        Returns:
            The volume, BxHxWxlevels, zero where the match is outside the right image; and its
            2x2 means, Bx4x(levels/4)x(H/2)x(W/2), whose channels are the levels of one bin.
        """
        ahead = -FIRST_DISPARITY // LEVEL_STEP
        right = functional.pad(unit_length(right, 3), (0, 0, levels - 1 - ahead, ahead)).mT
        left, strips = unit_length(left, 3), []
        for first in range(0, left.shape[2], _STRIP):  # ONNX export mistakes an uneven `split`.
            strip = left[:, :, first : first + _STRIP]
            cells, start = strip.shape[2], 2 * first
            span = 2 * cells + levels - 2
            scores = (strip @ right[..., start : start + span]).flatten(2)
            # Rows read two longer than they are shear the wanted band into the first columns.
            sheared = functional.pad(scores, (0, 2 * cells)).unflatten(2, (cells, span + 2))
            strips.append(sheared[..., :levels])
        volume = torch.cat(strips, 2).flip(3)
        pooled = functional.avg_pool2d(volume.permute(0, 3, 1, 2), 2)
        return volume, pooled.unflatten(1, (-1, LEVELS_PER_BIN)).transpose(1, 2)


class LookUp(nn.Module):
    """Reads matching scores around disparity hypotheses."""

    def forward(self, volume: Tensor, disparities: Tensor, radius: int) -> Tensor:
        """Interpolate a (B*G)xHxWxL volume at BxKxHxW disparities and `radius` levels each side.

        Returns:
            Bx(G*K*(2*radius+1))xHxW scores, zero outside the volume.
        """
        volume = volume.unflatten(0, (len(disparities), -1))
        level = ((disparities - FIRST_DISPARITY) / LEVEL_STEP).permute(0, 2, 3, 1)[:, None]
        below = level.floor()[..., None]
        wanted = below.long() + torch.arange(-radius, radius + 2, device=volume.device)
        index = wanted.clamp(0, volume.shape[4] - 1)
        scores = volume.gather(4, index.flatten(4).expand(*volume.shape[:4], -1))
        scores = scores.unflatten(4, index.shape[4:]).float() * (index == wanted)
        scores = torch.lerp(scores[..., :-1], scores[..., 1:], level[..., None] - below)
        return scores.permute(0, 2, 3, 1, 4, 5).flatten(3).permute(0, 3, 1, 2)
