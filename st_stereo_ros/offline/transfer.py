"""Takes a recording to files. Reading, working and writing overlap, a few frames apart."""

import contextlib
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from st_stereo_ros.data.recording import Source, StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.offline.destination import Destination

_AHEAD = 2  # Frames that may wait before the work, and after it.
_HOPELESS = 5  # Pairs refused from the start, after which the fault is the recording's.
_log = logging.getLogger(__name__)


class Sink(Protocol):
    """Writes one format."""

    @property
    def count(self) -> int:
        """How many frames are wholly written."""

    def write(self, index: int, frame: StereoFrame, result: Any) -> None:
        """Add the result of the recording's pair number `index`."""

    def close(self) -> None:
        """Leave what was written readable, even after a failed `write`."""


class _Writing:
    """Writes on a thread of its own, where no signal can break into a file."""

    def __init__(self, destination: Destination, makers: Sequence[Callable[[], Sink]]) -> None:
        self._destination, self._makers = destination, makers
        self._sinks: list[Sink] = []
        self._thread = ThreadPoolExecutor(1)
        self._pending: deque[Future] = deque()
        self._failed = False

    @property
    def count(self) -> int:
        return min((sink.count for sink in self._sinks), default=0)

    def submit(self, *item: Any) -> None:
        self._pending.append(self._thread.submit(self._write, *item))
        self._wait(_AHEAD)

    def close(self) -> None:
        self._pending.append(self._thread.submit(self._close))
        self._thread.shutdown()
        self._wait(0)

    def _wait(self, allowed: int) -> None:
        while len(self._pending) > allowed:
            try:
                self._pending.popleft().result()
            except OSError as error:
                reason = error.strerror or error
                raise StereoError(f'cannot write {self._destination.path}: {reason}') from error

    def _write(self, *item: Any) -> None:
        if self._failed:
            return
        self._failed = True
        if not self._sinks:  # An earlier result stays until there is something to replace it.
            self._destination.prepare()
            self._sinks.extend(make() for make in self._makers)
        for sink in self._sinks:
            sink.write(*item)
        self._failed = False

    def _close(self) -> None:
        with contextlib.ExitStack() as stack:
            for sink in self._sinks:
                stack.callback(sink.close)


def _read_ahead(source: Source) -> Iterator[StereoFrame]:
    frames = iter(source)
    with ThreadPoolExecutor(1) as thread:
        pending = deque(thread.submit(next, frames, None) for _ in range(_AHEAD))
        while frame := pending.popleft().result():
            pending.append(thread.submit(next, frames, None))
            yield frame


@contextlib.contextmanager
def _progress(source: Source, name: str, unit: str) -> Iterator[tqdm]:
    watched = sys.stderr.isatty()
    seconds = 0.2 if watched else 10  # A log gets a line now and then.
    options: dict[str, Any] = {'mininterval': seconds, 'delay': seconds, 'leave': not watched}
    with (
        logging_redirect_tqdm() if watched else contextlib.nullcontext(),
        tqdm(None, name, source.count, unit=unit, **options) as bar,
    ):
        yield bar


def transfer(
    source: Source,
    work: Callable[[StereoFrame], Any],
    destination: Destination,
    sinks: Sequence[Callable[[], Sink]],
    unit: str = 'pair',
) -> str:
    """Write what `work` makes of every pair, and return a summary.

    A pair that `work` refuses with a StereoError is left out, and the others go on. Messages
    call what they count a `unit`.

    Raises:
        StereoError: If any pair is missing from the output. It says what the output holds.
        KeyboardInterrupt: With the same in its message.
    """
    writing, path = _Writing(destination, sinks), destination.path
    refused, reason, started = 0, '', 0.0

    def holds() -> str:
        count = writing.count
        return (
            f'{path} holds {count} {unit}{"s" * (count != 1)}' if count else 'nothing was written'
        )

    try:
        with contextlib.closing(writing), _progress(source, path.name, unit) as bar:
            for index, frame in enumerate(_read_ahead(source)):
                try:
                    result = work(frame)
                except StereoError as error:
                    refused, reason = refused + 1, reason or str(error)
                    if refused == index + 1 == _HOPELESS:
                        raise
                else:
                    started = started or time.perf_counter()  # The first pair compiles.
                    writing.submit(index, frame, result)
                bar.update()
        if source.unpaired:
            _log.warning(
                'left out %d image(s) with no partner from the other camera', source.unpaired
            )
        if refused:
            raise StereoError(f'refused {refused} {unit}(s): {reason}' if started else reason)
        if source.unreadable:
            raise StereoError(f'{source.unreadable} {unit}(s) of {source.paths[0]} are malformed')
        if not started:
            lacks = 'left and right frames that pair' if unit == 'pair' else f'{unit}s'
            raise StereoError(f'{source.paths[0]} has no {lacks}')
    except (StereoError, OSError) as error:
        raise StereoError(f'{error}; {holds()}') from error
    except KeyboardInterrupt:
        raise KeyboardInterrupt(holds()) from None
    rate = (writing.count - 1) / (time.perf_counter() - started)
    return holds() + (f', made at {rate:.1f} a second' if rate else '')
