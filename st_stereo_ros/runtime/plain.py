"""The model in plain float32 torch: the reference that the fast runtimes must agree with."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models.live import State, StsLive

_LUMINANCE = (0.299, 0.587, 0.114)
_MIN_SIDE = 96  # The coarsest flow level needs three cells.


def padded_size(height: int, width: int) -> tuple[int, int]:
    """Return the size at which the model sees an image."""
    height, width = (max(side + -side % StsLive.MULTIPLE, _MIN_SIDE) for side in (height, width))
    return height, width


class PlainRuntime:
    """Runs pairs one after another, and keeps the state between them."""

    name = 'torch fp32'

    def __init__(
        self, model: nn.Module, device: torch.device, disparity_range: int, accurate: bool
    ) -> None:
        self.device = device
        self._model = model.to(device)
        self._options = disparity_range, accurate
        self._state: State | None = None

    def reset(self) -> None:
        """Forget the previous pair. This must precede a change of size."""
        self._state = None

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 HxW disparity and confidence, the caller's to keep, of uint8 images."""
        images = (torch.from_numpy(image.copy()).to(self.device) for image in (left, right))
        maps, self._state = self._forward(next(images), next(images), self._state)
        disparity, confidence = maps.cpu().numpy()
        return disparity, confidence

    @torch.no_grad()
    def _forward(self, left: Tensor, right: Tensor, state: State | None) -> tuple[Tensor, State]:
        """Go from uint8 images to 2xHxW disparity and confidence without leaving the device."""
        height, width = left.shape[:2]
        maps, state = self._model(_prepare(left), _prepare(right), state, *self._options)
        return maps[0, :, :height, :width].contiguous(), state


def _prepare(image: Tensor) -> Tensor:
    """Make an HxW or HxWx3 image grey, and pad it at the right and the bottom."""
    grey = image.float()
    if image.ndim == 3:
        red, green, blue = (grey[..., i] * share for i, share in enumerate(_LUMINANCE))
        grey = (red + green + blue).round()
    height, width = padded_size(*grey.shape)
    margins = (0, width - grey.shape[1], 0, height - grey.shape[0])
    return functional.pad(grey[None, None], margins, mode='replicate')
