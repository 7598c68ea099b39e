"""A worker thread that never falls behind."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Job = TypeVar('Job')


class NewestOnlyWorker(Generic[Job]):
    """Runs jobs on a thread of its own. A job that is still waiting yields to a newer one."""

    def __init__(self, work: Callable[[Job], None]) -> None:
        """Start the thread. `work` must handle its own errors."""
        self._work = work
        self._job: Job | None = None
        self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> bool:
        """Make `job` the next to run; return whether that displaced another."""
        with self._changed:
            displaced, self._job = self._job, job
            self._changed.notify()
        return displaced is not None

    def close(self, timeout: float) -> bool:
        """Drop the waiting job; return whether the running one ended within `timeout` seconds."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._job is not None)
                if self._closed or self._job is None:
                    return
                job, self._job = self._job, None
            self._work(job)
