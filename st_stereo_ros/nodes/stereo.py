"""`stereo_node`: two camera topics in; disparity, depth and clouds out."""

import dataclasses
import logging
from pathlib import Path

from rclpy.clock import Clock, ClockType
from rclpy.qos_overriding_options import QoSOverridingOptions
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from st_stereo_ros.data.calibration_files import read_calibration
from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.calibration import StereoCalibration
from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.messages import decode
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
    from_files: list[StereoCalibration]  # For grey and for colour images, as KITTI has both.


class StereoNode(PackageNode):
    """Receives on the executor's thread, and estimates and publishes on another."""

    _setup: _Setup

    def __init__(self) -> None:
        super().__init__('stereo_node')
        bind_parameters(self, StereoNodeSettings, self._apply)
        overridable = QoSOverridingOptions.with_default_policies()
        self._outputs = [
            (self.create_publisher(kind, topic, 2, qos_overriding_options=overridable), make)
            for topic, (kind, make) in TOPICS.items()
        ]
        self._decoder = decode.PairDecoder()
        self._frame: str | None = None
        self._worker = NewestOnlyWorker(self._answer)
        self._input = StereoInput(self, self._setup.settings, self._submit)
        self._health = Health(self, self._input)
        self.create_service(Trigger, '~/reset', self._on_reset)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # Simulated time may stand still.
        self.create_timer(0.1, self._input.refresh, clock=steady)
        self.create_timer(0.5, self._report, clock=steady)

    def stop(self) -> None:
        """End the worker thread."""
        self._worker.close(timeout=0.7)

    def _apply(self, settings: StereoNodeSettings) -> None:
        from_files = []
        if settings.calibration:
            left, right = Path(settings.calibration).expanduser(), settings.right_calibration
            right_path = Path(right).expanduser() if right else None
            from_files = [read_calibration(left, right_path, colour=c) for c in (False, True)]
        earlier = pipeline = self._setup.pipeline if hasattr(self, '_setup') else None
        wanted = PipelineSettings(**PipelineSettings.pick(settings))
        if pipeline is None or pipeline.settings != wanted:
            pipeline = DepthPipeline(wanted, earlier)
            _log.info('running %s', pipeline.estimator)
        self._setup = _Setup(settings, pipeline, from_files)

    def _submit(self, pair: MessagePair) -> None:
        settings = self._setup.settings
        if pair.calibration or settings.calibration or settings.focal_length:
            self._health.skipped += self._worker.submit(pair)
        else:
            self._health.waiting(self._input.why_no_calibration())

    def _answer(self, pair: MessagePair) -> None:
        setup = self._setup
        self._health.working()
        try:
            depth = setup.pipeline(self._decode(pair, setup))
            outputs = Outputs(self._header(pair, setup.settings), depth, setup.settings)
            for publisher, make in self._outputs:
                if publisher.get_subscription_count():
                    publisher.publish(make(outputs))
        except StereoError as error:
            self._health.failed(str(error))
            _log.error('no depth: %s', error)
        except Exception as error:  # Whatever one frame does, the next gets its chance.
            if self.exit_status is None:
                self._health.failed(f'inference failed: {error!r}')
                _log.exception('no depth: inference failed')
        else:
            self._health.answered(pair.arrived, depth.valid_share)

    def _decode(self, pair: MessagePair, setup: _Setup) -> StereoFrame:
        left, right = self._decoder(pair.left, pair.right)
        settings, calibration = setup.settings, pair.calibration
        if setup.from_files:
            calibration = setup.from_files[left.ndim == 3]
        elif focal := settings.focal_length:
            height, width = left.shape[:2]
            centre = settings.cx or (width - 1) / 2, settings.cy or (height - 1) / 2
            rig = StereoRig(focal, focal, *centre, settings.baseline)
            calibration = StereoCalibration.from_rig(rig)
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
