"""Shares a table of kernel calls among the cores, in native code that needs no GIL.

A row of the table holds a kernel's address, the count of its tasks, and its arguments as words.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from st_stereo_ros.beside import CORES, beside
from st_stereo_ros.runtime.cpu.compiling import compile_for, intrinsic

WORDS = 112  # In a row.
_WORD = cgutils.intp_t
_LINE = 8  # Words in a cache line, of which each counter has its own.
_PATIENCE = 200  # Looks at a counter, before a waiting thread sleeps between them.
_yield = types.ExternalFunction('sched_yield', types.intc())
_sleep: Any = types.ExternalFunction('usleep', types.intc(types.uintc))


def run(table: np.ndarray) -> None:
    """Do the calls in their order. Helpers join in as soon as they have nothing else to do."""
    work, counters = worker(), np.zeros((len(table), CORES + 2, _LINE), np.intp)
    try:
        for own in range(1, CORES):
            beside(work, table, counters, own)
    finally:  # Even an interrupt must leave no helper at work.
        work(table, counters, 0)
    if counters[0, -1, 0]:
        raise MemoryError('no memory for a kernel')


@functools.cache
def worker() -> Any:
    """Return what each thread runs, compiled."""
    return compile_for(_work, (types.intp[:, ::1], types.intp[:, :, ::1], types.intp), _nrt=False)


def _work(table: np.ndarray, counters: np.ndarray, own: int) -> None:
    """For each call, there is a count of the tasks taken from each part, and one of all done."""
    parts = counters.shape[1] - 2
    for call in range(len(table)):
        count, done = table[call, 1], 0
        for turn in range(parts):  # A thread does its own part, and then helps with the others.
            part = (own + turn) % parts
            first, end = part * count // parts, (part + 1) * count // parts
            for _ in range(first, end):
                task = first + _add(counters[call, part], 1)
                if task >= end:
                    break
                if _call(table[call], task):
                    counters[0, -1, 0] = 1
                done += 1
        looks = 0
        while _add(counters[call, parts], done) + done < count:
            done, looks = 0, looks + 1
            # A long wait means that a thread has lost its core. Sleep lets it have this one.
            _yield() if looks < _PATIENCE else _sleep(20)


@intrinsic
def _add(_: Any, counter: Any, step: Any) -> Any:
    """Return an array's first number and raise it, in one step."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw('add', first, values[1], 'acq_rel')

    return types.intp(counter, types.intp), emit


@intrinsic
def _call(_: Any, row: Any, task: Any) -> Any:
    """Do one task, and return whether it failed. A function ignores words past its own."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = context.make_array(row)(context, builder, values[0]).data
        address, _, *words = (builder.load(builder.gep(first, [_WORD(n)])) for n in range(WORDS))
        kinds, given = [types.intp] * (WORDS - 1), [values[1], *words]
        kind = context.call_conv.get_function_type(types.none, kinds)
        function = builder.inttoptr(address, ir.PointerType(kind))
        return context.call_conv.call_function(builder, function, types.none, kinds, given)[
            0
        ].is_error

    return types.boolean(row, types.intp), emit
