"""Late fusion: an auto-encoder corrects LEAStereo from the previous disparity (thesis, 3.2)."""

import itertools

import torch
from torch import Tensor, nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.models.thesis import warping
from st_stereo_ros.models.thesis.flows import SmallFlow
from st_stereo_ros.models.thesis.leastereo import LeaStereo, State

_SCALE = 256  # Pixels of disparity or flow that count as much as one pixel of disagreement.


class AutoEncoder(nn.Sequential):
    """Three halvings and three doublings, with no activation: the thesis's affine filter."""

    def __init__(self, inputs: int, outputs: int) -> None:
        down = itertools.pairwise((inputs, inputs, 2 * inputs, 4 * inputs))
        up = itertools.pairwise((4 * inputs, 2 * inputs, inputs, outputs))
        super().__init__(
            *(nn.Conv2d(*widths, 3, 2, 1) for widths in down),
            *(nn.ConvTranspose2d(*widths, 3, 2, 1, 1) for widths in up),
        )
        for weight in self[-1].parameters():
            weight.data.mul_(0.1)

    def correct(self, present: Tensor, past: Tensor, *flow: Tensor) -> Tensor:
        """Add residuals to Bx2xHxW disparity and confidence and, with two outputs, to `past`."""
        disparity, confidence = present.split(1, 1)
        cues = [disparity / _SCALE, past - disparity, *(each / _SCALE for each in flow)]
        residuals = self(torch.cat(cues, 1)).float()
        # An affine filter follows wrong history too, and the costs vouch only for what they chose.
        trust = (1 - (residuals[:, :1].detach() / 2).square()).relu()
        corrected = (disparity + residuals[:, :1]).relu()
        return torch.cat([corrected, confidence * trust, (past + residuals)[:, 1:]], 1)


class TruthFed(LeaStereo):
    """Is given the previous frame's true disparity, to show what fusion could gain."""

    NEEDS_TRUTH = True

    def __init__(self) -> None:
        super().__init__()
        self.refiner = AutoEncoder(2, 1)

    def estimate(
        self, left: Tensor, right: Tensor, state: State | None, disparity_range: int
    ) -> tuple[Tensor, State]:
        """Take that truth as the state: Bx1xHxW in this frame's grid, 0 or NaN if unknown."""
        if not state:
            raise StereoError(
                'sts-lfgtf needs the true disparity of the previous frame; choose another model'
            )
        present, _ = super().estimate(left, right, None, disparity_range)
        past = torch.where(state[0] > 0, state[0], present[:, :1].detach())
        return self.refiner.correct(present, past), ()


class FlowWarped(LeaStereo):
    """Warps the previous pair's disparity by optical flow. Without history, it is LEAStereo.

    Args:
        flow: A network with `describe(image)`, which turns Bx3xHxW values in 0..255 into a tuple
            of tensors, and `forward(first, second, size)`, which turns two such tuples into the
            Bx2xHxW flow in pixels from the first image to the second. See `flows`.
        invert: Whether to take the flow from past to present and invert it, as `sts-lf2` does.
    """

    def __init__(self, flow: nn.Module | None = None, *, invert: bool = False) -> None:
        super().__init__()
        self.flow = flow or SmallFlow()
        self.refiner = AutoEncoder(4, 2)
        self._invert = invert

    def estimate(
        self, left: Tensor, right: Tensor, state: State | None, disparity_range: int
    ) -> tuple[Tensor, State]:
        """Fuse with the state: the last single-pair disparity, and that image's description."""
        present, _ = super().estimate(left, right, None, disparity_range)
        disparity, now = present[:, :1].detach(), self.flow.describe(left)  # type: ignore[operator]
        if not state:
            return torch.cat([present, disparity], 1), (disparity, *now)
        previous, before, size = state[0], state[1:], left.shape[2:]
        if self._invert:
            flow, known = warping.invert_flow(self.flow(before, now, size), previous)
        else:
            flow, known = self.flow(now, before, size), torch.ones_like(previous, dtype=torch.bool)
        past, inside = warping.fetch(previous, flow)
        past = torch.where(known & inside, past, disparity)
        return self.refiner.correct(present, past, flow), (disparity, *now)
