"""Numba's compiler, as the kernels use it."""

import contextlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba import extending

from st_stereo_ros import jit
from st_stereo_ros.runtime.cache import code_digest

# Other fast maths would let a NaN through a clamp, and into an address.
_OPTIONS = {'fastmath': {'contract'}, 'error_model': 'numpy'}
_CODE = code_digest().hex()[:8]  # Of the sources as they were imported.

# For the functions that kernels call: those that emit their own code, and those in Python.
intrinsic: Callable[[Callable], Any] = extending.intrinsic
inline: Callable[[Callable], Any] = extending.register_jitable(
    forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
)


def compile_for(function: Callable, signature: tuple, **options: Any) -> Any:
    """Return a function compiled for these types of arguments alone."""
    # Numba's cache goes by this name, and itself notices changes to the function's own file alone.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f'{function.__name__}_{_CODE}'
    compiled = jit.kernel(**_OPTIONS, **options)(named)
    with contextlib.suppress(OSError):  # A full disk costs only the cache.
        compiled.compile(signature)
    compiled.disable_compile()
    return compiled
