"""The CPU runtime: OpenVINO for the networks, Numba for matching."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.models.fusion import Tone
from st_stereo_ros.models.matching import LEVELS_PER_BIN, CostVolume, LookUp
from st_stereo_ros.models.stereo import ConvexMix
from st_stereo_ros.runtime import kernels
from st_stereo_ros.runtime.compiled import CompiledStage
from st_stereo_ros.runtime.plain import PlainRuntime, padded_size


class _CostVolume(nn.Module):
    def forward(self, left: Tensor, right: Tensor, levels: int) -> tuple[Tensor, Tensor]:
        groups, height, width = left.shape[:3]
        volume = np.empty((groups, height, width, levels), np.float32)
        bins = levels // LEVELS_PER_BIN
        pooled = np.empty((groups, LEVELS_PER_BIN, bins, height // 2, width // 2), np.float32)
        for group in zip(left.numpy(), right.numpy(), volume, pooled, strict=True):
            kernels.correlate(*group)
        return torch.from_numpy(volume), torch.from_numpy(pooled)


class _LookUp(nn.Module):
    def forward(self, volume: Tensor, disparities: Tensor, radius: int) -> Tensor:
        count, height, width = disparities.shape[1:]
        scores = np.empty((len(volume), count, 2 * radius + 1, height, width), np.float32)
        for group, found in zip(volume.numpy(), scores, strict=True):
            kernels.look_up(group, disparities.numpy()[0], found)
        return torch.from_numpy(scores.reshape(1, -1, height, width))


class _ConvexMix(nn.Module):
    def forward(self, cells: Tensor, weights: Tensor) -> Tensor:
        count, height, width = cells.shape[1:]
        maps = np.empty((count, 4 * height + 4, 4 * width + 4), np.float32)
        kernels.convex_mix(cells.numpy()[0], weights.numpy()[0], maps)
        return torch.from_numpy(maps[None, :, 2:-2, 2:-2])


class _Tone(nn.Module):
    def forward(self, image: Tensor) -> Tensor:
        taps, edge = np.array(Tone.TAPS, np.float32), cv2.BORDER_REPLICATE
        grey = cv2.sepFilter2D(
            image.numpy()[0, 0], cv2.CV_32F, taps, taps, anchor=(2, 2), borderType=edge
        )
        grey = np.ascontiguousarray(grey[::4, ::4])
        grey = cv2.subtract(grey, cv2.blur(grey, (Tone.WINDOW,) * 2, borderType=edge))
        return torch.from_numpy(grey / (np.abs(grey) + Tone.SCALE))[None, None]


KERNELS: dict[type, type[nn.Module]] = {
    CostVolume: _CostVolume,
    LookUp: _LookUp,
    ConvexMix: _ConvexMix,
    Tone: _Tone,
}


class CpuRuntime(PlainRuntime):
    """Takes over a model, and replaces each of its stages with a fast equivalent.

    torch does no arithmetic per frame, as its threads would compete with OpenVINO's.
    """

    name = 'OpenVINO fp32'

    def __init__(
        self, model: nn.Module, device: torch.device, disparity_range: int, accurate: bool
    ) -> None:
        super().__init__(model, device, disparity_range, accurate)
        for name, stage in model.named_children():
            kernel = KERNELS.get(type(stage))
            setattr(model, name, kernel() if kernel else CompiledStage(stage))

    def estimate(self, left: np.ndarray, right: np.ndarray, threshold: float) -> list[np.ndarray]:
        """See `PlainRuntime`."""
        return super().estimate(to_grey(left), to_grey(right), threshold)

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `PlainRuntime`."""
        height, width = left.shape[:2]
        maps, state = self._model(_prepare(left), _prepare(right), self._state, *self._options)
        self._state = tuple(torch.from_numpy(tensor.numpy().copy()) for tensor in state)
        disparity, confidence = np.ascontiguousarray(maps.numpy()[0, :, :height, :width])
        return disparity, confidence


def _prepare(image: np.ndarray) -> Tensor:
    grey = to_grey(image)
    height, width = padded_size(grey.shape[0], grey.shape[1])
    bottom, right = height - grey.shape[0], width - grey.shape[1]
    padded = cv2.copyMakeBorder(grey, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    return torch.from_numpy(padded[None, None])
