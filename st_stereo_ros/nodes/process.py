"""What every node's process shares: start-up, logging and exit."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.signals import SignalHandlerOptions

from st_stereo_ros.errors import StereoError
from st_stereo_ros.memory import reuse_freed_memory
from st_stereo_ros.nodes.transport import prefer_large_messages

_REPEAT_SECONDS = 5.0


class _RosLog(logging.Handler):
    """Sends the package's log to a node's, holding back a warning that has just been given."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()
        self._said: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        text, now = self.format(record), time.monotonic()
        if record.levelno < logging.WARNING:
            self._logger.info(text)
            return
        self._said = {key: at for key, at in self._said.items() if now - at < _REPEAT_SECONDS}
        kind = ''.join(filter(str.isalpha, text))  # Numbers alone do not make a warning new.
        if kind in self._said or len(self._said) > 20:
            return
        self._said[kind] = now
        if record.levelno == logging.WARNING:
            self._logger.warning(text)
        else:
            self._logger.error(text)


class PackageNode(Node):
    """A node that logs for the whole package, and that `run_node` runs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.exit_status: int | None = None  # Setting this ends the process.
        logger = logging.getLogger('st_stereo_ros')
        logger.handlers, logger.propagate = [_RosLog(self)], False
        logger.setLevel(logging.INFO)

    def advertise(self, kind: type, topic: str, depth: int) -> Publisher:
        """Return a publisher that is reliable unless `qos_overrides` says otherwise."""
        overridable = QoSOverridingOptions.with_default_policies()
        return self.create_publisher(kind, topic, depth, qos_overriding_options=overridable)

    def repeat(self, seconds: float, call: Callable[[], None]) -> None:
        """Call something regularly, even while simulated time stands still."""
        self.create_timer(seconds, call, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def stop(self) -> None:
        """End the node's own threads, within a second."""


def run_node(create: Callable[[], PackageNode]) -> NoReturn:
    """Run a node until it is interrupted or done. A user's error is one line, and status 1."""
    prefer_large_messages()
    reuse_freed_memory()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = create()
    except (StereoError, OSError) as error:
        rclpy.logging.get_logger('st_stereo_ros').fatal(str(error))
        rclpy.shutdown()
        sys.exit(1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(node, 'exit_status', 0))
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while node.exit_status is None:
            executor.spin_once(timeout_sec=0.1)
    except ExternalShutdownException:
        pass
    node.stop()
    node.destroy_node()
    rclpy.try_shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    # A thread may be in the middle of compiling or of a slow frame, and cannot be interrupted.
    os._exit(node.exit_status or 0)
