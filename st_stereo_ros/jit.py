"""Numba's compiler, as every kernel of the package uses it."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable], Any]:
    """Return a decorator that compiles without the GIL, and caches wherever it may write."""
    options |= {'nogil': True, 'no_cfunc_wrapper': True}

    def decorate(function: Callable) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder is writable, as on a robot with a read-only root.
            return numba.njit(**options)(function)

    return decorate
