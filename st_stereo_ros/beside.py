"""The threads that help a caller's own. There is one for each further core."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import cv2
import numba

# OpenCV's count heeds a container's quota.
CORES: int = min(numba.config.NUMBA_NUM_THREADS, cv2.getNumberOfCPUs())  # type: ignore[attr-defined]
_Result = TypeVar('_Result')
_pool = functools.cache(ThreadPoolExecutor)
os.register_at_fork(after_in_child=_pool.cache_clear)  # A child has none of its threads.


def beside(function: Callable[..., _Result], *arguments: Any) -> Callable[[], _Result]:
    """Offer a call to the helpers, and return what gets its result, once.

    If no helper has begun by then, the thread that asks does the call itself.
    """
    call = functools.partial(function, *arguments)
    try:
        future = _pool(max(CORES - 1, 1)).submit(call)
    except RuntimeError:  # Pools close with the main thread, which a camera's may outlive.
        return call
    return lambda: call() if future.cancel() else future.result()
