"""What a node reports on /diagnostics."""

import contextlib
import logging
import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from st_stereo_ros.nodes.stereo_input import StereoInput

_BLIND_SHARE = 0.05
_GRACE_SECONDS = 2.0  # For discovery, and for a frame that is slow.
_WINDOW_SECONDS = 3.0
_log = logging.getLogger(__name__)


class Health:
    """Gathers what the worker threads report, and publishes it from the executor's.

    Attributes:
        skipped: Pairs that yielded to a newer one.
        warning: What is amiss although results come out.
    """

    def __init__(self, node: Node, source: StereoInput, product: str = 'depth') -> None:
        self._node, self._source, self._product, self.warning = node, source, product, ''
        self._publisher = node.create_publisher(DiagnosticArray, '/diagnostics', 5)
        self._started = time.monotonic()
        self._last_answer = -math.inf
        self._counts: deque[tuple[float, ...]] = deque()
        self._counts.append((self._started, *(0 for _ in source.images), 0))
        self._latencies: deque[float] = deque(maxlen=15)
        self._busy_since: dict[int, float] = {}  # By thread.
        self._fault, self._obstacle, self._valid_share = '', '', 1.0
        self._answered = self._sent = self._failed = self.skipped = 0

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Note that this thread is at work on a pair."""
        self._busy_since[threading.get_ident()], self._obstacle = time.monotonic(), ''
        try:
            yield
        finally:
            del self._busy_since[threading.get_ident()]

    def answered(self, arrived: float, valid_share: float = 1.0, frames: int = 1) -> None:
        """Note that a pair's results are out, as so many `frames`."""
        self._latencies.append(time.monotonic() - arrived)
        self._answered += 1
        self._sent += frames
        self._last_answer = time.monotonic()
        self._fault, self._valid_share = '', valid_share

    def failed(self, reason: str) -> None:
        """Note that a pair gave no depth."""
        self._failed += 1
        self._fault = reason

    def waiting(self, reason: str) -> None:
        """Note that a pair cannot be worked on yet."""
        self._obstacle = reason

    def publish(self, device: str, model: str, **more: object) -> None:
        """Publish the status, and log it unless all is well."""
        now, source = time.monotonic(), self._source
        level, message = self._verdict(now)
        if level != DiagnosticStatus.OK and now - self._started > _GRACE_SECONDS:
            _log.log(
                logging.ERROR if level == DiagnosticStatus.ERROR else logging.WARNING, message
            )
        counts = (now, *(image.received for image in source.images), self._sent)
        while len(self._counts) > 1 and now - self._counts[0][0] > _WINDOW_SECONDS:
            self._counts.popleft()
        seconds, *changes = (new - old for new, old in zip(counts, self._counts[0], strict=True))
        self._counts.append(counts)
        rates = zip((*source.names, 'output'), changes, strict=True)
        values = {
            **{f'{name}_rate_hz': f'{change / seconds:.1f}' for name, change in rates},
            'latency_ms': f'{1000 * statistics.median(self._latencies.copy() or [0]):.1f}',
            'stamp_skew_ms': f'{source.pairer.skew / 1e6:.3f}',
            'valid_share': f'{self._valid_share if self._answered else 0:.3f}',
            'answered': self._answered,
            'dropped_busy': self.skipped,
            'dropped_unpaired': source.pairer.unpaired,
            'dropped_malformed': source.malformed,
            'dropped_failed': self._failed,
            'device': device,
            'model': model,
            **more,
        }
        status = DiagnosticStatus(
            level=level,
            name=f'{self._node.get_fully_qualified_name().lstrip("/")}: {self._product}',
            message=message,
            hardware_id=source.images[0].topic,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)

    def _verdict(self, now: float) -> tuple[bytes, str]:
        slow = now - min(self._busy_since.copy().values(), default=now) > _GRACE_SECONDS
        silence = self._source.why_no_pairs() if now - self._last_answer > _GRACE_SECONDS else ''
        reasons = list(filter(None, (self._obstacle or self._fault, silence)))
        if slow or not (self._answered or reasons):
            level = DiagnosticStatus.ERROR if self._answered else DiagnosticStatus.WARN
            return level, f'no {self._product} yet: the model is being compiled, or is slow'
        if reasons:
            return DiagnosticStatus.ERROR, f'no {self._product}: {". Since then: ".join(reasons)}'
        if self._valid_share < _BLIND_SHARE:
            return DiagnosticStatus.ERROR, (
                f'blind view: only {self._valid_share:.1%} of the pixels have depth, which does '
                'not mean that the way is clear; a lens is covered, it is dark, or something is '
                'too close'
            )
        if self.warning:
            return DiagnosticStatus.WARN, self.warning
        return DiagnosticStatus.OK, f'publishing {self._product}'
