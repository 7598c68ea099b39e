"""`interpolation_node`: a camera's topics in; the same at a higher rate out."""

import functools
import logging
import statistics
import time
from collections import deque
from typing import Any

import numpy as np
from sensor_msgs.msg import CameraInfo, Image
from stereo_msgs.msg import DisparityImage

from st_stereo_ros.errors import StereoError
from st_stereo_ros.messages import decode
from st_stereo_ros.messages.shots import Shot, ShotInterpolator, restamped
from st_stereo_ros.nodes.health import Health
from st_stereo_ros.nodes.parameters import bind_parameters
from st_stereo_ros.nodes.process import PackageNode
from st_stereo_ros.nodes.stereo_input import STEREO_TOPICS, MessagePair, StereoInput
from st_stereo_ros.nodes.subscription import MatchedSubscription
from st_stereo_ros.settings import InterpolationNodeSettings, InterpolatorSettings
from st_stereo_ros.stream.interpolator import FrameInterpolator
from st_stereo_ros.stream.newest import NewestOnlyWorker
from st_stereo_ros.stream.pacing import Budget, Pacer
from st_stereo_ros.stream.pairing import LEFT, RIGHT, Pairer
from st_stereo_ros.stream.stamps import stamps_between

_BACKLOG = 4  # Frames that outlast a slow moment. All but the last are only passed on.
_DEPTH = 32  # Of the publishers: one interval at the highest factor.
_PATIENCE_SECONDS = 2.0
_log = logging.getLogger(__name__)


class InterpolationNode(PackageNode):
    """Receives on the executor's thread, interpolates on a second and publishes on a third."""

    _settings: InterpolationNodeSettings

    def __init__(self) -> None:
        super().__init__('interpolation_node')
        bind_parameters(self, InterpolationNodeSettings, lambda s: setattr(self, '_settings', s))
        settings, size = self._settings, self._settings.queue_size
        self._interpolator = FrameInterpolator(**InterpolatorSettings.pick(settings))
        _log.info('running %s', self._interpolator)
        places = ['left/', 'right/'] if settings.stereo else ['']
        self._shots = ShotInterpolator(self._interpolator, len(places))
        self._images = [self.advertise(Image, f'{p}image_interpolated', _DEPTH) for p in places]
        self._infos = [
            self.advertise(CameraInfo, f'{p}camera_info_interpolated', _DEPTH) for p in places
        ]
        self._backlog: deque[tuple[Shot, float]] = deque(maxlen=_BACKLOG)
        self._gaps: deque[float] = deque(maxlen=9)  # Seconds between arrivals.
        self._previous: Shot | None = None
        self._pair: MessagePair | None = None
        self._arrived, self._factor = time.monotonic(), settings.factor
        self._warm_size, self._previous_arrived = (0, 0), 0.0
        self._budget, self._pacer = Budget(), Pacer()
        self._worker: NewestOnlyWorker[bool] = NewestOnlyWorker(self._work)
        topics = STEREO_TOPICS if settings.stereo else {'camera': 'image'}
        tolerance = settings.approximate_sync_tolerance_seconds
        self._input = StereoInput(self, self._on_images, tolerance, size, topics)
        self._health = Health(self, self._input, 'frames')
        if settings.stereo:
            self._disparity = self.advertise(DisparityImage, 'disparity_interpolated', _DEPTH)
            self._joiner: Pairer[Any] = Pairer(0, size)
            self._source = MatchedSubscription(
                self, DisparityImage, 'disparity', self._on_disparity, size
            )
            self.repeat(0.1, self._source.refresh)
        self.repeat(0.1, self._input.refresh)
        self.repeat(0.5, self._report)

    def stop(self) -> None:
        """End both threads."""
        self._pacer.close(timeout=0.2)
        self._worker.close(timeout=0.6)

    def _on_images(self, pair: MessagePair) -> None:
        earlier, self._pair = self._pair, pair
        if earlier and earlier.left is pair.left:  # It comes again with its first CameraInfo.
            return
        if not self._settings.stereo:
            self._submit([pair.left], None)
        elif joined := self._joiner.add(LEFT, decode.stamp(pair.left), [pair.left, pair.right]):
            self._submit(*joined)
        elif pair.arrived - self._arrived > _PATIENCE_SECONDS:
            unmatched = f"no disparity on {self._source.topic} has a recent left image's stamp"
            self._health.waiting(unmatched if self._source.received else self._source.why_silent())

    def _on_disparity(self, message: DisparityImage) -> None:
        if joined := self._joiner.add(RIGHT, decode.stamp(message), message):
            self._submit(*joined)

    def _submit(self, images: list, disparity: DisparityImage | None) -> None:
        self._arrived = time.monotonic()
        self._health.skipped += len(self._backlog) == _BACKLOG
        self._backlog.append((Shot(images, list(self._input.infos), disparity), self._arrived))
        self._worker.submit(True)

    def _work(self, _: bool) -> None:
        while self._backlog:
            shot, arrived = self._backlog.popleft()
            try:
                with self._health.working():
                    self._answer(self._shots.original(shot), arrived)
            except Exception as error:  # Whatever one frame does, the next gets its chance.
                self._previous = None
                known = isinstance(error, StereoError)
                self._health.failed(str(error) if known else f'inference failed: {error!r}')
                _log.error('no frames: %s', error, exc_info=not known)

    def _answer(self, shot: Shot, arrived: float) -> None:
        previous, self._previous = self._previous, shot
        if len(self._pacer) > 2 * _DEPTH:  # A subscriber is holding the publishers up.
            self._health.skipped += 1
            return
        due, count = 0.0, 0
        if previous and shot.continues(previous):
            self._gaps.append(arrived - self._previous_arrived)
            due, count = self._interpolate(previous, shot)
        self._previous_arrived = arrived
        self._pacer.at(due, functools.partial(self._publish, shot))
        if self._warm_size != (size := (shot.images[0].height, shot.images[0].width)):
            self._shots.prepare(shot, shot)  # Compiling must not count as the cost of a frame.
            self._shots.between(shot.stamp, 0.5)
            self._warm_size, self._budget = size, Budget()
        valid = 1.0
        if shot.disparity:
            valid = float(np.isfinite(decode.disparity(shot.disparity)).mean())
        self._health.answered(arrived - max(due - time.monotonic(), 0), valid, count + 1)

    def _interpolate(self, first: Shot, second: Shot) -> tuple[float, int]:
        """Schedule the frames before `second`; return when that is due, and how many they are."""
        period, wanted = (second.stamp - first.stamp) / 1e9, self._settings.factor
        if len(self._gaps) > 2:  # A bag may play at any speed.
            period = min(statistics.median(self._gaps), 1.0)
        self._factor = factor = 1 if self._backlog else self._budget.factor(wanted, period)
        warning = f'cannot keep up: factor lowered from {wanted} to {factor}'
        self._health.warning = warning if factor < wanted else ''
        if not (stamps := stamps_between(first.stamp, second.stamp, factor)):
            return 0.0, 0
        started = time.monotonic()
        self._shots.prepare(first, second)
        prepared, due = time.monotonic(), 0.0
        for stamp, share in stamps.items():
            made = self._shots.between(stamp, share)
            due = due or time.monotonic()
            self._pacer.at(due, functools.partial(self._publish, made))
            due += period / factor
        self._budget.spent(prepared - started, (time.monotonic() - prepared) / len(stamps))
        return due, len(stamps)

    def _publish(self, shot: Shot) -> None:
        for side, (image, info) in enumerate(zip(shot.images, shot.infos, strict=True)):
            if info:
                self._infos[side].publish(restamped(info, decode.stamp(image)))
            self._images[side].publish(image)
        if shot.disparity:
            self._disparity.publish(shot.disparity)

    def _report(self) -> None:
        interpolator = self._interpolator
        self._health.publish(interpolator.settings.device, str(interpolator), factor=self._factor)
