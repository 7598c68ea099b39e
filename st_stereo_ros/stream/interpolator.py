"""Frames, and disparity, at any time between two others."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import check_pair, to_grey, to_rgb
from st_stereo_ros.models.interpolation.live import DainLive
from st_stereo_ros.models.interpolation.synthesis import CUT_LOGIT
from st_stereo_ros.runtime import choose_device
from st_stereo_ros.runtime.interpolation import CpuInterpolation, CudaInterpolation, Tracked
from st_stereo_ros.settings import InterpolatorSettings
from st_stereo_ros.stream.between import disparity_between, likeness
from st_stereo_ros.weights import load_model

_CUT_LIKENESS = 0.3  # Real neighbours gave 0.6 or more, and all but one cut in 46 under a third.
Maps = Sequence[np.ndarray]


class Between(NamedTuple):
    """What a camera would have given at one time."""

    image: np.ndarray  # uint8, shaped as the inputs.
    disparity: np.ndarray | None  # float32 HxW, NaN where invalid; None if none was given.


class Interval:
    """Two frames, ready to be drawn at any time between them."""

    def __init__(
        self, runtime: Callable[..., Tracked], images: Maps, disparities: list[np.ndarray] | None
    ) -> None:
        """Keep the arrays, which must not change afterwards."""
        self._images, self._disparities = images, disparities
        self._found = runtime(*map(to_rgb, images), *disparities or ())

    @functools.cached_property
    def likeness(self) -> float:
        """How well the frames agree once aligned, up to 1."""
        return likeness(self._found.grey[0], self._found.grey[1], self._found.track[:2])

    @functools.cached_property
    def cut(self) -> bool:
        """Whether they show different scenes. Every time then gives the nearer frame."""
        return self._found.cut.item() > CUT_LOGIT or self.likeness < _CUT_LIKENESS

    @property
    def nearness(self) -> np.ndarray:
        """The first frame's HxW inverse depth in no unit, by which occlusions are ordered."""
        height, width = self._images[0].shape[:2]
        cells = cv2.resize(self._found.track[3], [4 * n for n in self._found.grey.shape[:0:-1]])
        return np.maximum(np.exp(cells[:height, :width]) - 0.1, 1e-3)

    def __call__(self, time: float) -> Between:
        """Return the frame at a time from 0, the first frame's, to 1."""
        if not (isinstance(time, numbers.Real) and 0 <= time <= 1):
            raise StereoError(f'time must be a number from 0 to 1, not {time!r}')
        time, known = float(time), self._disparities
        nearer = int(time > 0.5)
        image = self._images[nearer]
        if time in (0, 1):
            return Between(image.copy(), known[nearer].copy() if known else None)
        finish = self._found.draw(time, bool(known))  # A GPU draws while the host tests for a cut.
        if self.cut:  # Neither frame's depth is known to hold at this time.
            return Between(image.copy(), np.full_like(known[0], np.nan) if known else None)
        drawn, *flows = finish()
        return Between(
            drawn if image.ndim == 3 else to_grey(drawn),
            disparity_between(known[0], known[1], flows[0], time) if known else None,
        )


class FrameInterpolator:
    """Makes frames between two uint8 images, HxW or HxWx3 RGB, from one thread at a time.

    `InterpolatorSettings` describes the arguments. For the paper's ablations, `hard` lets only the
    nearest surface's flow through, and `adaptive=False` warps bilinearly.

    Attributes:
        settings: The arguments, with `auto` resolved.
    """

    def __init__(
        self,
        quality: str = InterpolatorSettings.quality,
        device: str = InterpolatorSettings.device,
        weights: str | os.PathLike = InterpolatorSettings.weights,
        *,
        hard: bool = False,
        adaptive: bool = True,
        compile_kernels: bool = InterpolatorSettings.compile_kernels,
    ) -> None:
        asked = InterpolatorSettings(quality, str(device), os.fspath(weights), compile_kernels)
        chosen = choose_device(asked.device)
        if quality == 'auto':
            quality = 'accurate' if chosen.type == 'cuda' else 'fast'
        self.settings = dataclasses.replace(asked, quality=quality, device=str(chosen))
        model = cast(DainLive, load_model('dain-live', asked.weights))
        model.choose_layers(hard=hard, adaptive=adaptive)
        self._runtime = (
            CudaInterpolation(model, chosen, quality == 'accurate', compile_kernels)
            if chosen.type == 'cuda'
            else CpuInterpolation(model, quality == 'accurate')
        )

    def __str__(self) -> str:
        quality, device, weights = dataclasses.astuple(self.settings)[:3]
        return f'dain-live with {weights} weights, {quality}, on {device} ({self._runtime.name})'

    def __call__(
        self,
        first: np.ndarray,
        second: np.ndarray,
        time: float = 0.5,
        depth: Maps | None = None,
        *,
        disparity: Maps | None = None,
    ) -> np.ndarray:
        """Return the image at a time from 0 to 1. `prepare` describes the other arguments."""
        maps = _checked(first, second, depth, disparity)
        return Interval(self._runtime, (first, second), maps)(time).image

    def prepare(
        self,
        first: np.ndarray,
        second: np.ndarray,
        depth: Maps | None = None,
        *,
        disparity: Maps | None = None,
    ) -> Interval:
        """Do once what all times between two frames share.

        Args:
            first: The earlier image.
            second: The later one, of the same shape.
            depth: Both frames' HxW depth in any one unit, which then orders occlusions. What is
                not positive and finite is invalid.
            disparity: The same as inverse depth.
        """
        maps = _checked(first, second, depth, disparity)
        return Interval(self._runtime, (first.copy(), second.copy()), maps)


def _checked(
    first: np.ndarray, second: np.ndarray, depth: Maps | None, disparity: Maps | None
) -> list[np.ndarray] | None:
    """Refuse bad input, and return both disparities with NaN where invalid, if there are any."""
    try:
        check_pair(first, second)
    except StereoError as error:
        said = str(error).replace('the left', 'the first').replace('the right', 'the second')
        raise StereoError(said) from None
    if first.ndim != second.ndim:
        raise StereoError('the images must be both grey or both in colour')
    if depth is not None and disparity is not None:
        raise StereoError('give either depth or disparity')
    given, maps = disparity if depth is None else depth, None
    if given is not None:
        if [np.shape(each) for each in given] != [first.shape[:2]] * 2:
            raise StereoError(f'depth or disparity must be two maps of {first.shape[:2]}')
        maps = [np.asarray(each, np.float32) for each in given]
        maps = [np.where((m > 0) & (m < np.inf), m, np.float32(np.nan)) for m in maps]
        maps = maps if depth is None else [np.reciprocal(each) for each in maps]
    return maps
