"""From a calibrated, stamped pair to metric depth. Live and offline runs share this."""

import dataclasses
import functools
import logging
import math

import cv2
import numpy as np

from st_stereo_ros.beside import beside
from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.alignment import check_alignment
from st_stereo_ros.geometry.calibration import Rectifier
from st_stereo_ros.geometry.images import check_pair, to_grey
from st_stereo_ros.geometry.near import find_too_close, match_thumbnails
from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.geometry.validity import MIN_DISPARITY, RANGE_MARGIN
from st_stereo_ros.settings import EstimatorSettings, PipelineSettings
from st_stereo_ros.stream import stamps
from st_stereo_ros.stream.estimator import StereoEstimator, StereoResult

_CHECK_EVERY = 20  # Frames between checks of a pair that was found sound.
_SUSPECT_FALL = 0.8  # A valid share that falls to this much of the last calls for a check at once.
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DepthFrame:
    """One pair's result. `valid` governs everything that is made from it."""

    image: np.ndarray  # The rectified left one.
    rig: StereoRig
    disparity: np.ndarray  # Zero at infinity, whatever the principal points.
    confidence: np.ndarray
    valid: np.ndarray
    too_close: np.ndarray  # Invalid pixels that are known to be nearer than the nearest depth.
    disparity_limits: tuple[float, float]

    @functools.cached_property
    def depth(self) -> np.ndarray:
        """Float32 metres, NaN where invalid."""
        return self.rig.depth(self.disparity, self.valid)

    @functools.cached_property
    def valid_share(self) -> float:
        """The share of pixels that have a depth."""
        return np.count_nonzero(self.valid) / self.valid.size


class DepthPipeline:
    """Rectifies, checks and estimates the pairs of one stream."""

    def __init__(self, settings: PipelineSettings, earlier: 'DepthPipeline | None' = None) -> None:
        """Load the model, unless an `earlier` pipeline has the same one to hand over."""
        self.settings = settings
        self._arguments = EstimatorSettings.pick(settings)
        self._arguments['disparity_range'] = max(
            round(settings.disparity_range * settings.scale), 32
        )
        same = earlier is not None and earlier._arguments == self._arguments
        self.estimator: StereoEstimator = (
            earlier.estimator if earlier and same else StereoEstimator(**self._arguments)
        )
        self._view: tuple | None = None
        self._warm_size: list[int] = earlier._warm_size if earlier and same else []
        self._stamp: int | None = None
        self._unchecked, self._valid_share = 0, 0.0

    def reset(self) -> None:
        """Make the next pair start without history. Any thread may call this."""
        self._stamp = None

    def __call__(self, frame: StereoFrame) -> DepthFrame:
        """Return the depth of the stream's next pair.

        Raises:
            StereoError: If the calibration or the pair cannot give right depth.
        """
        previous, self._stamp = self._stamp, frame.stamp
        try:
            return self._process(frame, stamps.follows(previous, frame.stamp))
        except BaseException:
            self.reset()
            raise

    def _process(self, frame: StereoFrame, follows: bool) -> DepthFrame:
        left, right = frame.left, frame.right
        check_pair(left, right)
        if new := self._view != (frame.calibration, left.shape[:2]):
            self._set_view(frame)
        if self._rectifier:
            left, right = self._rectifier(left, right)
        picture = left
        if self.settings.model == 'sts-live':  # It sees grey, as the checks do.
            left, right = to_grey(left), to_grey(right)
        if new or not follows:
            self.estimator.reset()
            self._unchecked = _CHECK_EVERY
        if checked := self._unchecked >= _CHECK_EVERY:
            self._check(left, right)
        limit = self._limits[1] + self._rig.centre_offset
        near = beside(match_thumbnails, left, right, limit)
        result = self._to_depth(picture, self._estimate(left, right), near())
        if not checked and result.valid_share < _SUSPECT_FALL * self._valid_share:
            self._check(left, right)
        self._unchecked += 1
        self._valid_share = result.valid_share
        return result

    def _set_view(self, frame: StereoFrame) -> None:
        settings, size = self.settings, (frame.left.shape[1], frame.left.shape[0])
        self._view = None
        self._rig = rig = frame.calibration.rig(size)
        self._rectifier = Rectifier(frame.calibration, size) if settings.rectify else None
        # The right image is moved so that the search starts at min_disparity, or just below.
        self._shift = math.floor(rig.centre_offset + 1e-3) + settings.min_disparity
        self._start = self._shift - rig.centre_offset
        span = (self.estimator.settings.disparity_range - RANGE_MARGIN) / settings.scale
        reach = rig.fx * rig.baseline
        self._limits = (
            max(self._start, reach / (settings.max_depth or math.inf), 0),
            min(self._start + span, reach / max(settings.min_depth, 1e-9)),
        )
        if self._limits[1] <= self._limits[0]:
            raise StereoError('the depth range and the disparity range have no depth in common')
        self._fault: StereoError | None = None
        self._view = frame.calibration, frame.left.shape[:2]
        _log.info(
            '%dx%d, baseline %.4f m, focal length %.1f px; blind zone: nearer than %.2f m',
            *(*size, rig.baseline, rig.fx, reach / self._limits[1]),
        )

    def _check(self, left: np.ndarray, right: np.ndarray) -> None:
        """Refuse a faulty pair. A fault stands until a later pair proves to be sound."""
        try:
            if check_alignment(left, right, self._rig.centre_offset):
                self._fault, self._unchecked = None, 0
        except StereoError as fault:
            self._fault = fault
        if self._fault:
            raise StereoError(str(self._fault))

    def _estimate(self, left: np.ndarray, right: np.ndarray) -> StereoResult:
        height, width = left.shape[:2]
        if self._shift:
            right = right.take(np.arange(width) - self._shift, 1, mode='clip')
        small = [max(round(side * self.settings.scale), 1) for side in (width, height)]
        if shrunk := small != [width, height]:
            left, right = (
                cv2.resize(i, small, interpolation=cv2.INTER_AREA) for i in (left, right)
            )
        if small != self._warm_size:
            self.estimator.warm_up(left, right)
            self._warm_size = small
        result = self.estimator(left, right)
        if not shrunk:
            return result
        disparity, confidence = (
            cv2.resize(each, (width, height)) for each in (result.disparity, result.confidence)
        )
        valid, nearest = (
            cv2.resize(each, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            for each in (result.valid.view(np.uint8), result.disparity)
        )
        # Interpolation across a depth edge would put points in mid-air.
        valid = valid.view(bool) & (cv2.absdiff(disparity, nearest) < 0.5)
        return StereoResult(disparity * (width / small[0]), confidence, valid)

    def _to_depth(
        self, left: np.ndarray, result: StereoResult, near: np.ndarray | None
    ) -> DepthFrame:
        disparity, valid = result.disparity, result.valid
        low, high = self._limits
        if self._shift or self._rectifier:  # Matches in filled-in pixels are not measurements.
            width = valid.shape[1]
            source = (np.arange(width, dtype=np.float32) + (0.5 - self._shift)) - disparity
            valid &= (source >= 0) & (source < width)
            if self._rectifier and not all(map(np.all, self._rectifier.covered)):
                in_left, in_right = self._rectifier.covered
                columns = source.astype(np.intp).clip(0, width - 1)
                valid &= in_left & np.take_along_axis(in_right, columns, 1)
        if self._start:
            disparity += self._start
        valid &= disparity >= max(low, MIN_DISPARITY)
        if (too_close := disparity >= high).any():
            valid &= ~too_close
            too_close &= result.confidence >= self.settings.confidence_threshold
        if near is not None and (near := find_too_close(near, valid | too_close)) is not None:
            too_close |= near
            valid &= ~near
        return DepthFrame(
            left, self._rig, disparity, result.confidence, valid, too_close, (low, high)
        )
