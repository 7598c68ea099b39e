"""Disparity from a stream of rectified pairs."""

import dataclasses
import logging
import os
from typing import Any

import numpy as np

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import check_pair
from st_stereo_ros.models import interpolation
from st_stereo_ros.models.live import StsLive
from st_stereo_ros.runtime import choose_device, create_runtime
from st_stereo_ros.runtime.plain import MIN_SIDE
from st_stereo_ros.settings import EstimatorSettings
from st_stereo_ros.weights import load_model

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class StereoResult:
    """HxW maps for the left image. Later calls leave them alone."""

    disparity: np.ndarray  # float32 pixels, dense.
    confidence: np.ndarray  # float32, the probability of being within 1.5 px or 5%.
    valid: np.ndarray  # bool: the pixels to believe.


class StereoEstimator:
    """Estimates disparity for consecutive pairs of one camera, each helped by the one before.

    One estimator serves one stream, from one thread at a time. `EstimatorSettings` describes the
    arguments.

    Attributes:
        settings: The arguments, with `auto` resolved and the range rounded up.
    """

    def __init__(
        self,
        model: str = EstimatorSettings.model,
        weights: str | os.PathLike = EstimatorSettings.weights,
        quality: str = EstimatorSettings.quality,
        device: str = EstimatorSettings.device,
        *,
        disparity_range: int = EstimatorSettings.disparity_range,
        confidence_threshold: float = EstimatorSettings.confidence_threshold,
        compile_kernels: bool = EstimatorSettings.compile_kernels,
    ) -> None:
        asked = EstimatorSettings(
            model,
            os.fspath(weights),
            quality,
            str(device),
            disparity_range,
            confidence_threshold,
            compile_kernels,
        )
        chosen = choose_device(asked.device)
        if quality == 'auto':
            quality = 'accurate' if chosen.type == 'cuda' else 'fast'
        if model in interpolation.BUILDERS:
            raise StereoError(f'{model} interpolates frames; it is not a stereo model')
        if model == 'sts-lfgtf':
            raise StereoError('sts-lfgtf needs ground truth, so it serves only in experiments')
        network: Any = load_model(model, asked.weights)
        live = isinstance(network, StsLive)
        if live and quality == 'accurate' and not hasattr(network, 'deep_selector'):
            _log.warning('using quality fast: %s was not trained for accurate', asked.weights)
            quality = 'fast'
        self._megapixels = 16 if live else 2  # At a range of 192; memory grows with the product.
        disparity_range += -disparity_range % network.MULTIPLE
        self.settings = dataclasses.replace(
            asked, quality=quality, device=str(chosen), disparity_range=disparity_range
        )
        self._runtime = create_runtime(network, self.settings)
        self._size: tuple[int, ...] | None = None

    def __str__(self) -> str:
        model, weights, quality, device = dataclasses.astuple(self.settings)[:4]
        return f'{model} with {weights} weights, {quality}, on {device} ({self._runtime.name})'

    def __call__(self, left: np.ndarray, right: np.ndarray) -> StereoResult:
        """Estimate from rectified uint8 images, HxW or HxWx3 RGB. A new size resets history."""
        check_pair(left, right)
        size, settings = left.shape[:2], self.settings
        pixels = max(size[0], MIN_SIDE) * max(size[1], MIN_SIDE)  # A thin image is padded.
        if pixels * settings.disparity_range > self._megapixels * 1e6 * 192:
            raise StereoError(
                f'{size[1]}x{size[0]} at a disparity range of {settings.disparity_range} is more '
                f'than {self._megapixels} megapixels at 192; shrink the images or the range'
            )
        if size != self._size:
            self.reset()
        self._size = None  # Should this call fail, the next starts afresh.
        maps = self._runtime.estimate(left, right, settings.confidence_threshold)
        self._size = size
        return StereoResult(*maps)

    def reset(self) -> None:
        """Forget the previous pair."""
        self._runtime.reset()

    def warm_up(self, left: np.ndarray, right: np.ndarray) -> None:
        """Compile everything that pairs of this size need, and leave no history."""
        for _ in range(2):
            self(left, right)
        self.reset()
