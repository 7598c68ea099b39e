"""Runs `dain-live` on arrays: through OpenVINO and Numba on a CPU, in plain torch on CUDA."""

import cv2
import numpy as np
import torch
from torch import Tensor

from st_stereo_ros.models.interpolation.live import DainLive, Pair

_MIN_SIDE = 64


class InterpolationRuntime:
    """Takes over a model. All that it returns is the caller's to keep."""

    def __init__(self, model: DainLive, device: torch.device, accurate: bool) -> None:
        self._model, self._device, self._accurate = model.to(device), device, accurate
        self.name = 'OpenVINO fp32' if device.type == 'cpu' else 'torch fp32'
        if device.type == 'cpu':
            from st_stereo_ros.runtime.compiled import CompiledStage
            from st_stereo_ros.runtime.interpolation_kernels import KERNELS

            for name, stage in model.named_children():
                kernel = KERNELS.get(type(stage))
                setattr(model, name, kernel() if kernel else CompiledStage(stage))

    @torch.no_grad()
    def prepare(self, images: list[np.ndarray], disparities: list[np.ndarray] | None) -> Pair:
        """Track two uint8 HxWx3 images, padded at the right and the bottom."""
        first, second = map(self._tensor, images)
        measured = disparities and (self._tensor(disparities[0]), self._tensor(disparities[1]))
        pair = self._model.prepare(first, second, measured or None, self._accurate)
        # The next pair would overwrite a compiled stage's outputs.
        track, hidden, cut, *features = map(
            _copy, (pair.track, pair.hidden, pair.cut, *pair.features)
        )
        return Pair(pair.images, tuple(features), track, hidden, cut, pair.accurate, ())

    @torch.no_grad()
    def draw(self, pair: Pair, time: float, size: tuple[int, ...]) -> tuple[np.ndarray, Tensor]:
        """Return the uint8 HxWx3 frame at a time, and its 2x2xHxW flows to both frames."""
        frame = self._model.draw(pair, torch.full((1, 1, 1, 1), time, device=self._device))
        height, width = size
        planes = frame.image.cpu().numpy()[0, :, :height, :width]
        image = cv2.merge([cv2.convertScaleAbs(np.maximum(plane, 0)) for plane in planes])
        return image, frame.flows[..., :height, :width]

    def _tensor(self, image: np.ndarray) -> Tensor:
        bottom, right = (max(-n % DainLive.MULTIPLE, _MIN_SIDE - n) for n in image.shape[:2])
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        return torch.from_numpy(np.atleast_3d(padded)).to(self._device).permute(2, 0, 1)[None]


def _copy(tensor: Tensor) -> Tensor:
    """Copy without torch's threads, which would compete with OpenVINO's."""
    return tensor if tensor.is_cuda else torch.from_numpy(tensor.numpy().copy('K'))
