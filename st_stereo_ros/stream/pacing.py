"""Spreads a stream's extra frames evenly, and makes no more of them than there is time for."""

import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable

_LOAD = 0.85  # The share of a frame period that interpolation may take.
_HOPE = 0.98  # While nothing is measured, costs are believed to fall, so that they are retried.


class Budget:
    """Chooses the factor from what the last few intervals cost, in seconds."""

    def __init__(self) -> None:
        self._costs: deque[tuple[float, float]] = deque(maxlen=3)
        self._trust = 1.0

    def spent(self, preparing: float, each_frame: float) -> None:
        """Note what an interval cost."""
        self._costs.append((preparing, each_frame))
        self._trust = 1.0

    def factor(self, wanted: int, period: float) -> int:
        """Return the highest factor up to `wanted` that fits between two frames."""
        if not self._costs:
            return wanted
        preparing, each = (
            self._trust * statistics.median_low(costs) for costs in zip(*self._costs, strict=True)
        )
        self._trust *= _HOPE
        return min(wanted, 1 + max(int((_LOAD * period - preparing) / max(each, 1e-6)), 0))


class Pacer:
    """Makes calls in order on a thread of its own, none before its time."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[float, Callable[[], None]]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return self._calls.qsize()

    def at(self, due: float, call: Callable[[], None]) -> None:
        """Add a call for a time on the monotonic clock."""
        self._calls.put((due, call))

    def close(self, timeout: float) -> None:
        """Drop the calls that wait."""
        self._closed.set()
        self.at(0, lambda: None)
        self._thread.join(timeout)

    def _run(self) -> None:
        while True:
            due, call = self._calls.get()
            if self._closed.wait(max(due - time.monotonic(), 0)):
                return
            call()
