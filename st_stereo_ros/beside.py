"""Work that one core does beside the network."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_pool = functools.cache(ThreadPoolExecutor)
os.register_at_fork(after_in_child=_pool.cache_clear)  # A child has none of its threads.


def beside(function: Callable, *arguments: Any) -> Future:
    """Start a call on another thread."""
    try:
        return _pool().submit(function, *arguments)
    except RuntimeError:  # Pools close with the main thread, which a camera's may outlive.
        done: Future = Future()
        done.set_result(function(*arguments))
        return done
