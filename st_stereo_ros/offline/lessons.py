"""Pairs from a user's recordings, labelled by the deep stages so that `fast` can learn."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from st_stereo_ros.data.recording import Source, StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.offline.raw import is_raw
from st_stereo_ros.settings import EstimatorSettings, PipelineSettings
from st_stereo_ros.stream import pipeline
from st_stereo_ros.stream.estimator import StereoEstimator, StereoResult
from st_stereo_ros.training.lessons import Lesson, cross_check

MIN_PAIRS = 4
_MAX_PAIRS, _MAX_PIXELS = 128, 32_000_000
_HELD_BACK = 5  # One pair in so many.
_log = logging.getLogger(__name__)
Pick = tuple[StereoFrame, bool]  # A frame, and whether it is raw.


def spread(
    source: Source, share: float, late: Callable[[], bool]
) -> tuple[list[StereoFrame], str]:
    """Return evenly spaced frames within a `share` of the memory limit, and any fault met."""
    kept: list[StereoFrame] = []
    stride, fault = 1, ''
    try:
        for index, frame in enumerate(source):
            if index % stride == 0:
                kept.append(frame)
            room = min(_MAX_PAIRS, _MAX_PIXELS / np.prod(frame.left.shape[:2])) * share
            if len(kept) > max(room, 2 * MIN_PAIRS):
                kept, stride = kept[::2], 2 * stride
            if MIN_PAIRS <= index + 1 < source.count and late():
                _log.warning('there is time to read only %d of %d pairs', index + 1, source.count)
                break
    except StereoError as error:
        fault = str(error)
    if source.unreadable and not fault:
        fault = f'{source.unreadable} pair(s) of {source.paths[0]} are malformed'
    return kept, fault


def pick_frames(
    sources: Sequence[Source], rectify: bool | None, spent: Callable[[], float]
) -> tuple[list[Pick], str]:
    """Return frames of all recordings in order, and the first fault. `spent` runs from 0 to 1."""
    picks: list[Pick] = []
    first_fault = ''
    for number, source in enumerate(sources, 1):
        if rectify:
            source.require_calibration()
        raw = is_raw(source, rectify)

        def late(limit: float = number / len(sources)) -> bool:
            return spent() > limit

        frames, fault = spread(source, 1 / len(sources), late)
        picks += [(frame, raw) for frame in frames]
        first_fault = first_fault or fault
    if len(picks) < MIN_PAIRS:
        raise StereoError(
            first_fault or f'adapting needs at least {MIN_PAIRS} pairs, not {len(picks)}'
        )
    return picks, first_fault


class _Teacher(StereoEstimator):
    """Sits in a pipeline, where it gets each pair just as the network of a node would."""

    lesson: Lesson

    def __call__(self, left: np.ndarray, right: np.ndarray) -> StereoResult:
        views = np.stack([to_grey(left), to_grey(right)])
        results = []
        for pair in (views, views[::-1, :, ::-1].copy()):
            self.reset()
            results.append(super().__call__(*pair))
        self.lesson = cross_check(views, *results)
        return results[0]

    def warm_up(self, left: np.ndarray, right: np.ndarray) -> None:
        """Leave compiling to the first call, as history is never used."""


class Labeller:
    """Rectifies, checks, shrinks and labels frames.

    Attributes:
        settings: The teacher's, with the device chosen and the range that the network searches.
    """

    def __init__(self, settings: PipelineSettings) -> None:
        settings = dataclasses.replace(settings, quality='accurate', rectify=False)
        plain = pipeline.DepthPipeline(settings)
        self.settings = plain.estimator.settings
        if self.settings.quality != 'accurate':
            raise StereoError(f'{settings.weights} lacks the accurate stages, which must teach')
        plain.estimator = self._teacher = _Teacher(**EstimatorSettings.pick(self.settings))
        rectifying = pipeline.DepthPipeline(dataclasses.replace(settings, rectify=True), plain)
        self._pipelines = plain, rectifying

    def __call__(
        self, picks: list[Pick], late: Callable[[], bool]
    ) -> tuple[list[Lesson], list[Lesson]]:
        """Return lessons to learn from, and those held back: the end, as neighbours are alike."""
        cut = len(picks) - max(len(picks) // _HELD_BACK, 1)
        rng = np.random.default_rng(0)
        first, last = rng.permutation(cut).tolist(), rng.permutation(range(cut, len(picks)))
        # Wherever time runs out, both groups have their share, from all over their part.
        for place, index in zip(itertools.count(0, _HELD_BACK), last.tolist()):
            first.insert(place, index)
        groups: tuple[list[Lesson], list[Lesson]] = [], []
        refusals = []
        for done, index in enumerate(first):
            if done >= MIN_PAIRS and late():
                break
            try:
                groups[index >= cut].append(self._label(*picks[index]))
            except StereoError as error:
                refusals.append(str(error))
        if not all(groups) or len(refusals) > sum(map(len, groups)):
            raise StereoError(refusals[0])
        if refusals:
            _log.warning('left out %d pair(s): %s', len(refusals), refusals[0])
        return groups

    def _label(self, frame: StereoFrame, raw: bool) -> Lesson:
        report = logging.getLogger(pipeline.__name__)
        report.setLevel(logging.WARNING)  # It would give a blind zone, with or without metres.
        try:
            self._pipelines[raw].reset()
            depth = self._pipelines[raw](frame)
        finally:
            report.setLevel(logging.NOTSET)
        lesson = self._teacher.lesson
        near = cv2.resize(depth.too_close.view(np.uint8), lesson.views.shape[:0:-1])
        lesson.trust[0, near > 0] = 0
        if not lesson.sure.mean() > 0.05:
            raise StereoError('next to nothing matches between the views; is a lens covered?')
        return lesson
