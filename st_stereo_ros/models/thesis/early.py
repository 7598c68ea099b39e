"""Early fusion: the features of two pairs meet before the matching network (thesis, 3.1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models.thesis.cells import FEATURES, MatchingNet
from st_stereo_ros.models.thesis.leastereo import LeaStereo, State
from st_stereo_ros.models.thesis.start import start_matching
from st_stereo_ros.models.thesis.volume import convolve_volume


class Concatenated(LeaStereo):
    """Puts both pairs' features into one volume. The first pair stands in for its own past."""

    def estimate(
        self, left: Tensor, right: Tensor, state: State | None, disparity_range: int
    ) -> tuple[Tensor, State]:
        """Match this pair together with the previous one, whose features are the state."""
        now = self.describe(left, right)
        left, right = map(self.join, now, state or now)
        return self.read_out(self.costs(left, right, disparity_range)), now

    def join(self, now: Tensor, before: Tensor) -> Tensor:
        """Join one camera's features. Each channel is followed by its past."""
        return torch.stack([now, before], 2).flatten(1, 2)


class TimeMatched(Concatenated):
    """Replaces the past features with what a small matching network makes of both times."""

    def __init__(self) -> None:
        super().__init__(MatchingNet(128, 64, outputs=2))
        self.time_matching = MatchingNet(2, 1, path=(1, 1, 2, 2, 1), skips={4: 1})
        start_matching(self.time_matching, compare=False)

    def join(self, now: Tensor, before: Tensor) -> Tensor:
        """Match with time as the channels and the features as the depth axis."""
        convolved = self.time_matching.stem0.conv(torch.stack([now, before], 1))
        return super().join(now, self.time_matching(convolved)[:, 0])


class Unit4d(nn.Module):
    """A 3x3x3x3 convolution over two times, normalisation and ReLU, as one 3D convolution.

    Volumes are Bx2CxDxHxW, each channel followed by its past.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # Time is folded into the inputs, as optimisers and memory layouts stop at five axes.
        self.weight = nn.Parameter(torch.empty(outputs, inputs * 3, 3, 3, 3))
        nn.init.kaiming_normal_(self.weight)
        self.bn = nn.BatchNorm3d(outputs)

    def kernel(self) -> Tensor:
        """Return the 2Ox2Ix3x3x3 kernel. Each time sees itself, the other time and padding."""
        weight = self.weight.unflatten(1, (-1, 3))
        return torch.stack([weight[:, :, 1:], weight[:, :, :2]], 1).flatten(2, 3).flatten(0, 1)

    def activate(self, convolved: Tensor) -> Tensor:
        """Normalise both times alike, and rectify."""
        both = convolved.unflatten(1, (-1, 2)).flatten(2, 3)
        return self.bn(both).relu_().unflatten(2, (2, -1)).flatten(1, 2)


class FourDimensional(Concatenated):
    """Convolves the two pairs' volumes over time too, without ever building them.

    The matching network's first convolution spans both times, and so removes that axis.
    """

    def __init__(self) -> None:
        super().__init__(MatchingNet(outputs=2))
        self.space_time0 = Unit4d(2 * FEATURES, FEATURES)
        self.space_time1 = Unit4d(FEATURES, FEATURES)
        start_matching(self.matching, compare=False)

    def enter(self, left: Tensor, right: Tensor, levels: int) -> Tensor:
        """Run the 4D network, then the matching network's first convolution."""
        first, second = self.space_time0, self.space_time1
        volume = first.activate(convolve_volume(left, right, first.kernel(), levels))
        volume = second.activate(functional.conv3d(volume, second.kernel(), padding=1))
        return self.matching.stem0.conv(volume)
