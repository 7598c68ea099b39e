"""The threads that help a caller's own. There is one for each further core."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numba

CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_pool = functools.cache(ThreadPoolExecutor)
os.register_at_fork(after_in_child=_pool.cache_clear)  # A child has none of its threads.


def beside(function: Callable, *arguments: Any) -> Future:
    """Start a call on the first helper that is free. It must not wait for another such call."""
    try:
        return _pool(max(CORES - 1, 1)).submit(function, *arguments)
    except RuntimeError:  # Pools close with the main thread, which a camera's may outlive.
        done: Future = Future()
        done.set_result(function(*arguments))
        return done
