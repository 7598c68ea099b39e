"""The model in plain float32 torch: the reference that the fast runtimes must agree with."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.beside import beside
from st_stereo_ros.geometry import validity
from st_stereo_ros.models.live import State, StsLive

_LUMINANCE = (0.299, 0.587, 0.114)
MIN_SIDE = 96  # The coarsest flow level needs three cells.


def padded_size(height: int, width: int, multiple: int = StsLive.MULTIPLE) -> tuple[int, int]:
    """Return the size at which a model sees an image."""
    height, width = (max(side + -side % multiple, MIN_SIDE) for side in (height, width))
    return height, width


class PlainRuntime:
    """Runs pairs one after another, and keeps the state between them."""

    name = 'torch fp32'

    def __init__(self, model: nn.Module, device: torch.device, *options: Any) -> None:
        """`options` follow the state in each call of the model; the range is the first."""
        self.device = device
        self._model: Any = model.to(device)
        self._options = options
        self._state: State | None = None

    def reset(self) -> None:
        """Forget the previous pair. This must precede a change of size."""
        self._state = None

    def estimate(self, left: np.ndarray, right: np.ndarray, threshold: float) -> list[np.ndarray]:
        """Return the members of a `StereoResult`, which are the caller's to keep."""
        textures = beside(validity.textures, left, right)
        disparity, confidence = self(left, right)
        plausible = beside(validity.plausible_pixels, disparity, self._options[0])
        validity.doubt_blank_regions(textures(), disparity, confidence)
        valid = validity.confident_pixels(confidence, threshold)
        valid &= plausible()
        return [disparity, confidence, valid]

    @torch.no_grad()
    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's own float32 HxW disparity and confidence for uint8 images."""
        height, width = left.shape[:2]
        images = (torch.from_numpy(image.copy()).to(self.device) for image in (left, right))
        prepared = (prepare_image(image, self._model) for image in images)
        maps, self._state = self._model(*prepared, self._state, *self._options)
        disparity, confidence = maps[0, :, :height, :width].contiguous().cpu().numpy()
        return disparity, confidence


def prepare_image(image: Tensor, model: Any) -> Tensor:
    """Give an HxW or HxWx3 image the model's channels, and pad it at the right and the bottom."""
    planes = image.float()
    if image.ndim == 3 and model.CHANNELS == 1:
        red, green, blue = (planes[..., i] * share for i, share in enumerate(_LUMINANCE))
        planes = (red + green + blue).round()
    planes = planes[None] if planes.ndim == 2 else planes.permute(2, 0, 1)
    height, width = padded_size(image.shape[0], image.shape[1], model.MULTIPLE)
    margins = (0, width - image.shape[1], 0, height - image.shape[0])
    return functional.pad(planes[None], margins, mode='replicate').expand(
        1, model.CHANNELS, -1, -1
    )
