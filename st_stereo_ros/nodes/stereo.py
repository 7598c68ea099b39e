"""`stereo_node`: two camera topics in; disparity, depth and clouds out."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator

import numpy as np
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from st_stereo_ros.data.calibration_files import GivenCalibration
from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.validity import plausible_pixels
from st_stereo_ros.messages import decode, encode
from st_stereo_ros.messages.outputs import TOPICS, Outputs
from st_stereo_ros.nodes.health import Health
from st_stereo_ros.nodes.parameters import bind_parameters
from st_stereo_ros.nodes.process import PackageNode
from st_stereo_ros.nodes.stereo_input import MessagePair, StereoInput
from st_stereo_ros.settings import PipelineSettings, StereoNodeSettings
from st_stereo_ros.stream.newest import NewestOnlyWorker
from st_stereo_ros.stream.pipeline import DepthPipeline

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Setup:
    """All that parameters decide. It is replaced whole, so a frame never sees half a change."""

    settings: StereoNodeSettings
    pipeline: DepthPipeline
    given: GivenCalibration


class StereoNode(PackageNode):
    """Receives on the executor's thread, estimates on a second, and publishes on a third."""

    _setup: _Setup

    def __init__(self) -> None:
        super().__init__('stereo_node')
        bind_parameters(self, StereoNodeSettings, self._apply)
        self._outputs = [(self.advertise(kind, t, 2), make) for t, (kind, make) in TOPICS.items()]
        self._decoder = decode.PairDecoder()
        self._cloud_of = functools.lru_cache(1)(functools.partial(encode.point_cloud, Header()))
        self._frame: str | None = None
        self._worker = NewestOnlyWorker(self._estimate)
        self._sender = NewestOnlyWorker(self._publish)
        settings = self._setup.settings
        seconds = settings.approximate_sync_tolerance_seconds
        tolerance = seconds if settings.approximate_sync else None
        self._input = StereoInput(self, self._submit, tolerance, settings.queue_size)
        self._health = Health(self, self._input)
        self.create_service(Trigger, '~/reset', self._on_reset)
        self.repeat(0.1, self._input.refresh)
        self.repeat(0.5, self._report)
        # Numba takes half a second over its first call, which can pass while ROS finds the camera.
        plausible_pixels(np.zeros((8, 8), np.float32), 32)

    def stop(self) -> None:
        """End the worker threads."""
        self._worker.close(timeout=0.3)
        self._sender.close(timeout=0.5)

    def _apply(self, settings: StereoNodeSettings) -> None:
        given = GivenCalibration(settings)
        earlier = pipeline = self._setup.pipeline if hasattr(self, '_setup') else None
        wanted = PipelineSettings(**PipelineSettings.pick(settings))
        if pipeline is None or pipeline.settings != wanted:
            pipeline = DepthPipeline(wanted, earlier)
            _log.info('running %s', pipeline.estimator)
        self._setup = _Setup(settings, pipeline, given)

    def _submit(self, pair: MessagePair) -> None:
        if not (pair.calibration or self._setup.given):
            self._health.waiting(self._input.why_no_calibration())
        elif self._worker.submit(pair):
            self._health.skipped += 1

    def _estimate(self, pair: MessagePair) -> None:
        setup = self._setup
        with self._reporting():
            depth = setup.pipeline(self._decode(pair, setup))
            header = self._header(pair, setup.settings)
            outputs = Outputs(header, depth, setup.settings, self._same_cloud)
            if self._sender.submit((outputs, pair.arrived, depth.valid_share)):
                self._health.skipped += 1

    def _publish(self, job: tuple[Outputs, float, float]) -> None:
        outputs, arrived, valid_share = job
        with self._reporting():
            for publisher, make in self._outputs:
                if publisher.get_subscription_count():
                    publisher.publish(make(outputs))
            self._health.answered(arrived, valid_share)

    def _same_cloud(self, header: Header, *size: int, **options: bool) -> tuple:
        """Use one message for every frame: publishing copies it, and a new one must be cleared."""
        message, cloud = self._cloud_of(*size, **options)
        message.header = header
        return message, cloud

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            with self._health.working():
                yield
        except StereoError as error:
            self._health.failed(str(error))
            _log.error('no depth: %s', error)
        except Exception as error:  # Whatever one frame does, the next gets its chance.
            if self.exit_status is None:
                self._health.failed(f'inference failed: {error!r}')
                _log.exception('no depth: inference failed')

    def _decode(self, pair: MessagePair, setup: _Setup) -> StereoFrame:
        left, right = self._decoder(pair.left, pair.right)
        calibration = setup.given(left) if setup.given else pair.calibration
        if calibration is None:
            raise StereoError(
                'the calibration parameters were cleared, and there is no CameraInfo'
            )
        return StereoFrame(decode.stamp(pair.left), left, right, calibration)

    def _header(self, pair: MessagePair, settings: StereoNodeSettings) -> Header:
        frame = settings.frame_id or pair.left.header.frame_id
        if frame != self._frame:
            self._frame = frame
            if not frame or frame.endswith(('link', 'footprint')):
                _log.warning(
                    'the frame id %r is not that of an optical frame (z forward, x right), so the '
                    'cloud will look rotated or be missing; set frame_id to one',
                    frame,
                )
            _log.info('outputs are in frame %r; RViz needs a TF from its fixed frame to it', frame)
        return Header(stamp=pair.left.header.stamp, frame_id=frame)

    def _report(self) -> None:
        estimator = self._setup.pipeline.estimator
        self._health.publish(estimator.settings.device, str(estimator))

    def _on_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._setup.pipeline.reset()
        response.success, response.message = True, 'the next pair starts without history'
        return response
