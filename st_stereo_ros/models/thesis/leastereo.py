"""LEAStereo, and the streaming interface that its variants inherit."""

import torch
from torch import Tensor, nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.models.thesis import start
from st_stereo_ros.models.thesis.cells import STRIDE, FeatureNet, MatchingNet
from st_stereo_ros.models.thesis.readout import read_out
from st_stereo_ros.models.thesis.volume import convolve_volume

State = tuple[Tensor, ...]


def standardise(images: Tensor) -> Tensor:
    """Give each channel of each 0..255 image zero mean and, unless it is flat, unit deviation."""
    deviation, mean = torch.std_mean(images.float(), (2, 3), correction=0, keepdim=True)
    return ((images - mean) / deviation.clamp(min=1)).expand(-1, 3, -1, -1)


class LeaStereo(nn.Module):
    """Single-pair stereo. Image sides and the disparity range must be multiples of `MULTIPLE`."""

    MULTIPLE = 24
    CHANNELS = 3
    NEEDS_TRUTH = False

    def __init__(self, matching: MatchingNet | None = None) -> None:
        super().__init__()
        self.feature = FeatureNet()
        self.matching = matching or MatchingNet()
        start.start_features(self.feature)
        start.start_matching(self.matching, compare=True)

    def forward(
        self, left: Tensor, right: Tensor, state: State | None = None, disparity_range: int = 192
    ) -> tuple[Tensor, State]:
        """Estimate disparity for one pair.

        Args:
            left: Bx3xHxW RGB values in 0..255, of any dtype.
            right: The same for the right camera.
            state: What the previous pair's call returned, or None.
            disparity_range: How many pixels to search.

        Returns:
            Bx2xHxW, being disparity in pixels and confidence in 0..1, and the next call's state.
        """
        maps, state = self.estimate(left, right, state, disparity_range)
        return maps[:, :2], state

    def estimate(
        self, left: Tensor, right: Tensor, state: State | None, disparity_range: int
    ) -> tuple[Tensor, State]:
        """Do as `forward`. A model with two outputs adds the previous disparity as a channel."""
        left, right = self.describe(left, right)
        return self.read_out(self.costs(left, right, disparity_range)), ()

    def describe(self, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        """Return the features of both views."""
        if left.shape != right.shape or any(side % self.MULTIPLE for side in left.shape[2:]):
            raise StereoError(
                f'images must be of one shape, with sides that are multiples of {self.MULTIPLE}, '
                f'not {tuple(left.shape)} and {tuple(right.shape)}'
            )
        return self.feature(standardise(torch.cat([left, right]))).chunk(2)

    def costs(self, left: Tensor, right: Tensor, disparity_range: int) -> Tensor:
        """Match features, giving BxKxDxhxw costs at a third of the size and of the range."""
        if disparity_range <= 0 or disparity_range % self.MULTIPLE:
            raise StereoError(
                f'the disparity range must be a multiple of {self.MULTIPLE}, not {disparity_range}'
            )
        return self.matching(self.enter(left, right, disparity_range // STRIDE))

    def enter(self, left: Tensor, right: Tensor, levels: int) -> Tensor:
        """Return the matching network's first convolution of the features' volume."""
        return convolve_volume(left, right, self.matching.stem0.conv.weight, levels)

    def read_out(self, costs: Tensor) -> Tensor:
        """Return the first output's disparity and confidence, then any other's disparity."""
        # In training, a loss on disparity must be able to reach every level.
        reach = None if self.training else self.matching.reach
        first, *others = (read_out(output, reach) for output in costs.unbind(1))
        return torch.cat([first, *(other[:, :1] for other in others)], 1)
