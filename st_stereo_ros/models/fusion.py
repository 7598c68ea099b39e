"""Late fusion for `sts-live`: bring the previous disparity into this frame, then choose."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers, rigid
from st_stereo_ros.models.stereo import HIDDEN

CHECK_RADIUS = 1
LOOKS = 2  # Appearance channels, which show whether a warp landed on the same surface.
SAME_SCENE = 0.25  # The correlation of two aligned frames below which history is dropped.
CUES = 2 * (4 + LOOKS) + 4


class Looks(nn.Conv2d):
    """Sums up each cell's appearance, so that the next frame can recognise it."""

    def __init__(self) -> None:
        super().__init__(HIDDEN, LOOKS, 1)

    def forward(self, context: Tensor, tone: Tensor) -> Tensor:  # type: ignore[override]
        """Return float32 Bx(LOOKS+1)xHxW, whose last channel is the tone."""
        return torch.cat([super().forward(context).float(), tone], 1).contiguous()


class Tone(nn.Module):
    """Gives each cell's local contrast, by which two frames are aligned."""

    TAPS = tuple(tap / 12 for tap in (1, 1, 2, 2, 2, 2, 1, 1))
    WINDOW, SCALE = 7, 12

    def forward(self, image: Tensor) -> Tensor:
        """Turn Bx1x4Hx4W grey levels into float32 Bx1xHxW in -1..1."""
        # These three means amount to `TAPS` along each axis.
        padded = functional.pad(image.float(), (2,) * 4, mode='replicate')
        halved = functional.avg_pool2d(functional.avg_pool2d(padded, 2), 3, 1)
        grey = functional.avg_pool2d(halved, 2)
        around = functional.pad(grey, (self.WINDOW // 2,) * 4, mode='replicate')
        return layers.squash(grey - functional.avg_pool2d(around, self.WINDOW, 1), self.SCALE)


class Warper(nn.Module):
    """Predicts this frame's disparity from the last: as a still world, and as moving things."""

    def forward(
        self,
        flow: Tensor,
        disparity: Tensor,
        certainty: Tensor,
        looks: Tensor,
        old_disparity: Tensor,
        old_certainty: Tensor,
        old_looks: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Warp maps at 1/4, given the tracker's finest output.

        Returns:
            Three hypotheses (present, rigid history, flow history) and cues about them.
        """
        with torch.autocast(flow.device.type, enabled=False):
            height, width = disparity.shape[2:]
            flow, reliability = layers.enlarge(flow).split([2, 1], 1)
            (looks, tone), (old_looks, old_tone) = (
                x.split([LOOKS, 1], 1) for x in (looks, old_looks)
            )
            confidence, old_confidence = certainty.sigmoid(), old_certainty.sigmoid()
            old = [old_disparity, old_disparity * old_disparity, old_confidence, old_looks]
            memory = torch.cat(old, 1)
            by_flow = _recall(memory, flow / 4)

            column, row = layers.cell_grid(disparity).split(1, 1)
            place = torch.cat([column - width / 2, row - height / 2], 1) * 4
            points = torch.cat([place.expand_as(flow), disparity], 1) / rigid.UNIT
            targets = torch.cat([place + flow, by_flow[0]], 1) / rigid.UNIT
            trust = confidence * by_flow[1] * reliability.sigmoid() / (1 + by_flow[2])
            # Only the looks learn here, and a gradient through the fit would be mostly noise.
            with torch.no_grad():
                motion = rigid.fit_motion(*map(_sparse, (points, targets, trust)))
                before = torch.cat([old_tone, old_disparity, old_confidence], 1)
                motion, alike = rigid.align_motion(
                    motion, _sparse(points), _sparse(tone), _sparse(confidence), before
                )
            moved = rigid.move(points.flatten(2), motion).reshape(points.shape)
            rigid_flow = moved[:, :2] * rigid.UNIT - place
            by_motion = _recall(memory, rigid_flow / 4)

            both = torch.cat([by_motion[0], by_flow[0]], 1)
            now = rigid.undo_depth_change(points.flatten(2), both.flatten(2) / rigid.UNIT, motion)
            still, free = (now.reshape(both.shape) * rigid.UNIT).split(1, 1)
            free = free + _shared_change(disparity - free, trust)

            follows = (alike > SAME_SCENE)[..., None]
            still, free = (torch.where(follows, guess, disparity) for guess in (still, free))

            disagreement = (rigid_flow - flow).abs().sum(1, keepdim=True)
            cues = [
                layers.squash(disagreement, 4),
                reliability.sigmoid(),
                layers.squash(certainty, 2),
                (disparity / 64).clamp(max=3.5),  # Training saw no more.
            ]
            for guess, (_, sureness, spread, seen) in ((still, by_motion), (free, by_flow)):
                gap = guess - disparity
                cues += [layers.squash(gap, 1), layers.squash(gap.abs(), 6), sureness * follows]
                cues += [layers.squash(spread, 1), layers.squash((seen - looks).abs(), 0.5)]
            return torch.cat([disparity, still, free], 1), torch.cat(cues, 1)


def _sparse(maps: Tensor) -> Tensor:
    return maps[..., 1::4, 1::4].flatten(2)


def _recall(memory: Tensor, flow: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the remembered disparity, confidence, disparity variance and looks along a flow."""
    height, width = memory.shape[2:]
    column, row = (layers.cell_grid(memory) + flow).split(1, 1)
    inside = (column > -1) & (column < width) & (row > -1) & (row < height)
    seen = layers.warp(memory, flow, padding='border')
    disparity, square, confidence, looks = seen.split([1, 1, 1, LOOKS], 1)
    # At a depth edge, interpolation would remember a surface that never was.
    nearest = layers.warp(memory[:, :1], flow, padding='border', mode='nearest')
    whole = torch.where((nearest - disparity).abs() > 1.2, nearest, disparity)
    return whole, confidence * inside, (square - disparity * disparity).relu(), looks


def _shared_change(change: Tensor, trust: Tensor) -> Tensor:
    """Average a change of disparity over about 48 px: how much nearer a moving thing has come."""
    trust = trust / (1 + change * change / 9)
    sums = layers.local_mean(functional.avg_pool2d(torch.cat([change * trust, trust], 1), 4))
    return layers.enlarge(sums[:, :1] / (sums[:, 1:] + 1e-3), 4)


class Selector(nn.Module):
    """Weighs the present estimate against the two from history, cell by cell."""

    def __init__(
        self, hidden: int = HIDDEN, groups: int = 1, width: int = 16, more: tuple[int, ...] = ()
    ) -> None:
        """`groups` counts the cost volumes, and `more` has the dilations of further layers."""
        super().__init__()
        self.enter = nn.Conv2d(CUES + groups * 3 * (2 * CHECK_RADIUS + 1), width, 1)
        self.context = nn.Conv2d(hidden, width, 1)
        self.mix = layers.conv(width, width, dilation=2)
        self.more = nn.ModuleList(layers.conv(width, width, dilation=d) for d in more)
        self.head = nn.Conv2d(width, 4, 1)

    def forward(
        self, hypotheses: Tensor, scores: Tensor, cues: Tensor, hidden: Tensor, certainty: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return fused disparity, its confidence logit, and the hypotheses' logits."""
        mixed = (self.enter(torch.cat([cues, scores], 1)) + self.context(hidden) / 8).relu()
        for mix in (self.mix, *self.more):
            mixed = layers.residual(mix, mixed)
        logits, change = self.head(mixed).float().split(3, 1)
        # History never adds confidence: it would vouch for the background behind a new obstacle.
        certainty = certainty + change.clamp(max=0)
        return layers.blend_nearest_mode(hypotheses, logits, 4), certainty, logits
