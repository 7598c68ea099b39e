"""Pairs left and right frames by their stamps."""

from collections import deque
from typing import Generic, TypeVar

Frame = TypeVar('Frame')
LEFT, RIGHT = 0, 1
_FIRST_TOLERANCE = 2_000_000  # Nanoseconds; safe at any frame rate under 250 Hz.
_USUAL_TOLERANCE = 20_000_000


class Pairer(Generic[Frame]):
    """Answers as soon as a frame's partner arrives, and never with a neighbouring frame.

    Attributes:
        unpaired: How many frames were dropped for want of a partner.
        skew: The difference of the last pair's stamps, in nanoseconds.
    """

    def __init__(self, limit: int | None = None, queue_size: int = 5) -> None:
        """`limit` is the most that stamps may differ in nanoseconds, or None to choose."""
        self._limit, self._queue_size = limit, queue_size
        self._waiting: list[deque[tuple[int, Frame]]] = [deque(), deque()]
        self._latest: list[int | None] = [None, None]
        self._periods: deque[int] = deque(maxlen=60)
        self.unpaired = self.skew = 0

    @property
    def tolerance(self) -> int:
        """The largest difference of stamps within a pair, in nanoseconds."""
        share, limit = (0.25, _USUAL_TOLERANCE) if self._limit is None else (0.4, self._limit)
        if len(self._periods) < 4:  # So few periods may all span dropped frames.
            limit = min(limit, _FIRST_TOLERANCE)
        # The second shortest, so that one stray stamp does not stop the pairing.
        periods = sorted(self._periods)[:2]
        return min(limit, int(share * periods[-1])) if periods else limit

    def add(self, side: int, stamp: int, frame: Frame) -> tuple[Frame, Frame] | None:
        """Take a frame stamped in nanoseconds; return (left, right) if it completes a pair."""
        own, other = self._waiting[side], self._waiting[1 - side]
        latest, self._latest[side] = self._latest[side], stamp
        if latest is not None and stamp > latest:
            self._periods.append(stamp - latest)
        else:  # Time went back, as when a bag loops, so what waits here is stale.
            self._drop(own, len(own))
        gaps = [abs(stamp - waiting) for waiting, _ in other]
        if not gaps or min(gaps) > self.tolerance:
            own.append((stamp, frame))
            self._drop(own, len(own) - self._queue_size)
            return None
        self._drop(own, len(own))
        self.skew = min(gaps)
        self._drop(other, gaps.index(self.skew))
        partner = other.popleft()[1]
        return (frame, partner) if side == LEFT else (partner, frame)

    def _drop(self, waiting: deque[tuple[int, Frame]], count: int) -> None:
        for _ in range(count):
            waiting.popleft()
            self.unpaired += 1
