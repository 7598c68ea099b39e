"""The flow networks that `late.FlowWarped` can be given."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.errors import StereoError
from st_stereo_ros.models import layers
from st_stereo_ros.models.flow import FlowDecoder, FlowPyramid
from st_stereo_ros.models.stereo import DetailFilter
from st_stereo_ros.models.thesis import checkpoints

# Without KITTI in their training, so that they can be scored on it.
_PUBLISHED = 'C_T_V2'


def _pad(image: Tensor, multiple: int, least: int) -> Tensor:
    """Repeat the last row and column until the sides are long enough, and multiples."""
    rows, columns = (max(-side % multiple, least - side) for side in image.shape[2:])
    return functional.pad(image, (0, columns, 0, rows), mode='replicate')


class SmallFlow(nn.Module):
    """The flow network of `sts-live`, on a feature stem of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(DetailFilter(8, 6, 2, 2), nn.Conv2d(8, 24, 4, 2, 1), nn.ReLU())
        self.pyramid = FlowPyramid(24)
        self.tracker = FlowDecoder()
        layers.initialise(self)
        for block in (self.tracker.search, *self.tracker.levels):
            block.get_parameter('4.weight').data.mul_(0.3)

    def describe(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the descriptor pyramid of a grey or RGB image."""
        return self.pyramid(2 * self.stem(_pad(image.float().mean(1, keepdim=True), 32, 96)))

    def forward(
        self, first: Sequence[Tensor], second: Sequence[Tensor], size: Sequence[int]
    ) -> Tensor:
        """Return the flow between two described images of (height, width) `size`."""
        flow = layers.enlarge(self.tracker(*first, *second)[0][:, :2], 8)
        return flow[..., : size[0], : size[1]]


class Raft(nn.Module):
    """torchvision's RAFT (Teed and Deng, 2020), frozen.

    Args:
        size: 'large' or 'small'.
        weights: A file with torchvision's or the authors' key names, or the name of weights that
            torchvision publishes, which it then downloads.
        updates: How many iterations to run.
    """

    def __init__(
        self, size: str = 'large', weights: str | os.PathLike = _PUBLISHED, updates: int = 24
    ) -> None:
        super().__init__()
        if size not in ('large', 'small'):
            raise StereoError(f'RAFT is large or small, not {size!r}')
        try:
            from torchvision import models
        except ImportError as error:
            raise StereoError('RAFT needs torchvision: pip install torchvision') from error
        published, path = models.get_model_weights(f'raft_{size}').__members__, Path(weights)
        if weights not in published and not path.is_file():
            raise StereoError(f'{path} is neither a file nor one of {", ".join(published)}')
        self.network = models.get_model(f'raft_{size}', weights=published.get(weights))
        if weights not in published:
            checkpoints.load_raft(self.network, path)
        self._updates = updates
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> 'Raft':
        """Stay in evaluation mode, or the normalisation's statistics would drift."""
        return super().train(False)

    def describe(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the image as RAFT takes it; torchvision offers no way to keep its features."""
        return (_pad(image.float() / 127.5 - 1, 8, 128).expand(-1, 3, -1, -1),)

    @torch.no_grad()
    def forward(
        self, first: Sequence[Tensor], second: Sequence[Tensor], size: Sequence[int]
    ) -> Tensor:
        """Return the flow between two described images of (height, width) `size`."""
        return self.network(*first, *second, self._updates)[-1][..., : size[0], : size[1]].float()
