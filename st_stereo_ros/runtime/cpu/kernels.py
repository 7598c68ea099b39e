"""Kernels, and plans that call them again without Python, as a CUDA graph does on a GPU."""

import contextlib
import contextvars
import functools
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

from st_stereo_ros.beside import CORES
from st_stereo_ros.runtime.cpu import sharing
from st_stereo_ros.runtime.cpu.compiling import compile_for

_recording: contextvars.ContextVar['Plan'] = contextvars.ContextVar('recording')
_rehearsals: list[dict['Kernel', tuple]] = []


class Kernel:
    """Turns `function(task, *arguments)` into a call of `(count, *arguments)` for all tasks.

    Arguments are integers and arrays of any strides. Their types at the first call are final.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: tuple = ()

    def __call__(self, count: int, *arguments: Any) -> None:
        """Do the tasks, and add them to the plan that is being recorded."""
        kinds = tuple((a.dtype, a.ndim) if isinstance(a, np.ndarray) else None for a in arguments)
        if _rehearsals:
            _rehearsals[0][self] = kinds
            return
        row = [self.address(kinds), count]
        for each in arguments:
            if isinstance(each, np.ndarray):  # As Numba passes one, here without its owners.
                row += 0, 0, each.size, each.itemsize, each.ctypes.data, *each.shape, *each.strides
            else:
                row.append(each)
        table = np.zeros((1, sharing.WORDS), np.intp)
        table[0, : len(row)] = row
        sharing.run(table)
        if plan := _recording.get(None):
            plan.add(table, [_owner(each) for each in arguments])

    def address(self, kinds: tuple) -> int:
        """Return where the function begins, compiling it if need be."""
        if not self._compiled:
            _compile_the_rest_beside()
            signature = (
                types.Array(numba.from_dtype(kind[0]), kind[1], 'A') if kind else types.intp
                for kind in (None, *kinds)
            )
            compiled = compile_for(self._function, tuple(signature), no_cpython_wrapper=True)
            (code,) = compiled.overloads.values()
            start = code.library.get_pointer_to_function(code.fndesc.llvm_func_name)
            self._compiled = self._compiled or (kinds, start, compiled)
        assert kinds == self._compiled[0], f'{self._function.__name__} got other types'
        return self._compiled[1]


def _owner(array: Any) -> Any:
    """Return what keeps an array's memory valid, without keeping it from being recycled."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


class Plan:
    """Repeats the kernel calls of a block, on the same memory.

    The block must do all its work in kernels or through `each_time`.
    """

    def __init__(self) -> None:
        self._steps: list[Any] = []
        self._owners: list[Any] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Note the calls of this thread, while they run."""
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def add(self, step: np.ndarray | Callable[[], object], owners: Sequence = ()) -> None:
        """Append rows for `sharing.run` or a function, and keep the memory that they use."""
        self._owners += owners
        if self._steps and not callable(step) and not callable(self._steps[-1]):
            step = np.vstack([self._steps.pop(), step])
        self._steps.append(step)

    def __call__(self, *swaps: tuple[np.ndarray, np.ndarray]) -> None:
        """Do it all again. A swap has two contiguous arrays; the second replaces the first."""
        assert all(a.shape == b.shape and b.flags.c_contiguous for a, b in swaps)
        for step in self._steps:
            if callable(step):
                step()
                continue
            table = step.copy()
            for recorded, instead in swaps:
                table[step == recorded.ctypes.data] = instead.ctypes.data
            sharing.run(table)


def each_time(function: Callable[[], Any]) -> Any:
    """Call a function now, and whenever the plan that is being recorded runs."""
    if plan := _recording.get(None):
        plan.add(function)
    return function()


@contextlib.contextmanager
def rehearsal() -> Iterator[None]:
    """Note the kernels that a block calls, without running them; then compile them backwards."""
    _rehearsals.append({})
    yield
    for each, kinds in reversed(_rehearsals[0].items()):
        each.address(kinds)


@functools.cache
def _compile_the_rest_beside() -> None:
    stats = sharing.worker().stats
    cold = stats.cache_misses and stats.cache_path and not _rehearsals
    if cold and CORES > 1 and Path(sys.executable).name.startswith('python'):
        options = {'cwd': Path(__file__).parents[3], 'capture_output': True}
        command = [sys.executable, '-m', __package__]
        threading.Thread(target=subprocess.run, args=[command], kwargs=options).start()
