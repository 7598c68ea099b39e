"""Depth from recordings, through the node's own pipeline."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence

from st_stereo_ros.data.recording import Source
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.messages.depth import MESSAGES
from st_stereo_ros.offline.destination import PREVIEW, Destination
from st_stereo_ros.offline.raw import is_raw
from st_stereo_ros.offline.sinks import FILE_FORMATS, BagSink, FileSink, VideoSink
from st_stereo_ros.offline.transfer import Sink, transfer
from st_stereo_ros.settings import PipelineSettings, StereoNodeSettings
from st_stereo_ros.stream import pipeline

_WITHOUT_METRES = ('disparity', 'confidence', 'disparity/color')
_NO_RIG = StereoRig(0.0, 0.0, 0.0, 0.0, 0.0)  # ROS states an unknown focal length as zero.
_REMEDY = 'give --calibration, or --focal-length and --baseline'
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class DepthRun:
    """Turns one recording after another into depth, loading the model once.

    Attributes:
        settings: The node's parameters.
        formats: Any of `bag`, `video` and `FILE_FORMATS`.
        topics: Which of the node's topics a bag gets. Empty is all.
        dense: Whether disparity files keep their invalid pixels.
        rectify: Takes the place of the setting. None leaves it to each recording.
    """

    settings: StereoNodeSettings
    formats: Sequence[str] = ('bag',)
    topics: Sequence[str] = ()
    dense: bool = False
    rectify: bool | None = None
    _pipeline: pipeline.DepthPipeline | None = dataclasses.field(default=None, init=False)

    def __call__(self, source: Source, destination: Destination) -> str:
        """Write a recording's depth, and return a summary. Errors are those of `transfer`."""
        if destination.is_file and source.count > 1 and 'video' not in self.formats:
            raise StereoError(
                f'{destination.path} can hold one pair, not {source.count}; name a folder instead'
            )
        sinks = self._sinks(destination, self._topics(source))
        settings = PipelineSettings(**PipelineSettings.pick(self.settings))
        settings = dataclasses.replace(settings, rectify=is_raw(source, self.rectify))
        earlier = self._pipeline
        self._pipeline = estimate = pipeline.DepthPipeline(settings, earlier)
        if earlier is None:
            _log.info('running %s', estimate.estimator)
        if not source.why_uncalibrated:
            return transfer(source, estimate, destination, sinks)
        _log.warning('disparity only, and no depth: %s; %s', source.why_uncalibrated, _REMEDY)
        report = logging.getLogger(pipeline.__name__)
        report.setLevel(logging.WARNING)  # It would give a blind zone in metres.
        try:
            return transfer(
                source, lambda f: dataclasses.replace(estimate(f), rig=_NO_RIG), destination, sinks
            )
        finally:
            report.setLevel(logging.NOTSET)

    def _topics(self, source: Source) -> list[str]:
        """Return the topics to write, refusing all that needs metres if there are none."""
        asked = [topic.lstrip('/') for topic in self.topics]
        if unknown := [topic for topic in asked if topic not in MESSAGES]:
            raise StereoError(f'{unknown[0]!r} is none of the topics {", ".join(MESSAGES)}')
        possible = _WITHOUT_METRES if source.why_uncalibrated else tuple(MESSAGES)
        if source.why_uncalibrated:
            metric = [
                *(f'--format {name}' for name in self.formats if name in ('depth', 'ply')),
                *(f'the topic {topic}' for topic in asked if topic not in possible),
                *['--min-depth'] * bool(self.settings.min_depth),
                *['--max-depth'] * bool(self.settings.max_depth),
                *['--rectify'] * bool(self.rectify),
            ]
            if metric:
                raise StereoError(
                    f'{metric[0]} needs a calibration, but {source.why_uncalibrated}; {_REMEDY}'
                )
        return [topic for topic in possible if topic in asked or not asked]

    def _sinks(self, destination: Destination, topics: list[str]) -> list[Callable[[], Sink]]:
        path, sinks = destination.path, list[Callable[[], Sink]]()
        if files := [name for name in FILE_FORMATS if name in self.formats]:
            sinks.append(functools.partial(FileSink, destination, files, self.dense))
        if 'video' in self.formats:
            sinks.append(
                functools.partial(VideoSink, path if destination.is_file else path / PREVIEW)
            )
        if 'bag' in self.formats:
            sinks.append(functools.partial(BagSink, path, topics, self.settings))
        return sinks
