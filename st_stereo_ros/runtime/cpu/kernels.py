"""Compiles kernels, and shares their tasks among the cores.

A `prange` in each kernel would more than double its time to compile, so one loop serves all.
"""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from st_stereo_ros import jit
from st_stereo_ros.beside import beside
from st_stereo_ros.runtime.cache import code_digest
from st_stereo_ros.runtime.compiled import load_threads

# Other fast maths would let a NaN through a clamp, and into an address.
_OPTIONS = {'fastmath': {'contract'}, 'error_model': 'numpy'}
_THREADS = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_CODE = code_digest().hex()[:8]  # Of the sources as they were imported.
_WORD, _WORDS = cgutils.intp_t, [types.intp] * 4
_TASK = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])
_rehearsals: list[dict[Callable, tuple]] = []

# For the functions that kernels call: those that emit their own code, and those in Python.
intrinsic: Callable[[Callable], Any] = extending.intrinsic
inline: Callable[[Callable], Any] = extending.register_jitable(
    forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Turn `function(task, *arguments)` into a call of `(count, *arguments)` that does all tasks.

    It is compiled once, at its first call, for arrays of any strides.
    """
    compiled: list[Any] = []

    def prepare(arguments: tuple) -> None:
        kinds = [
            kind.copy(layout='A') if isinstance(kind, types.Array) else kind
            for kind in map(numba.typeof, arguments)
        ]
        name, share = function.__name__, _sharer()
        launch = _compile(_launch, f'launch{name}', [*_WORDS, types.Tuple(kinds)], _nrt=False)
        body = _compile(function, name, [types.intp, *kinds], no_cpython_wrapper=True)
        compiled[:] = launch, share, _address(body), body

    @functools.wraps(function)
    def call(count: int, *arguments: Any) -> None:
        if not compiled:
            if _rehearsals:
                _rehearsals[0].setdefault(prepare, arguments)
                return
            prepare(arguments)
        if compiled[0](compiled[1], compiled[2], count, _THREADS, arguments):
            raise MemoryError(f'no memory for the kernel {function.__name__}')

    return call


@contextlib.contextmanager
def rehearsal() -> Iterator[None]:
    """Note the kernels that a block calls, without running them; then compile them backwards."""
    _rehearsals.append({})
    yield
    for prepare, arguments in reversed(_rehearsals[0].items()):
        prepare(arguments)


def _compile(function: Callable, name: str, signature: list, **options: Any) -> Any:
    # Numba's cache goes by this name, and itself notices changes to the function's own file alone.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f'{name}_{_CODE}'
    compiled = jit.kernel(**_OPTIONS, **options)(named)
    with contextlib.suppress(OSError):  # A full disk costs only the cache.
        compiled.compile(tuple(signature))
    compiled.disable_compile()
    return compiled


def _address(compiled: Any) -> int:
    (result,) = compiled.overloads.values()
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@functools.cache
def _sharer() -> int:
    load_threads()
    compiled = _compile(_share, 'share', _WORDS, parallel=True, no_cpython_wrapper=True)
    cold = compiled.stats.cache_misses and compiled.stats.cache_path and not _rehearsals
    if cold and _THREADS > 1 and Path(sys.executable).name.startswith('python'):
        command, root = [sys.executable, '-m', __package__], Path(__file__).parents[3]
        beside(functools.partial(subprocess.run, command, cwd=root, capture_output=True))
    return _address(compiled)


def _share(task: int, pack: int, count: int, threads: int) -> None:
    taken = np.empty(8 * threads, np.intp)  # A cache line for each.
    for part in range(threads):
        taken[8 * part] = part * count // threads
    for own in numba.prange(threads):
        # A thread does its own part, and then helps with the others: a core may have other work.
        for step in range(threads):
            other = (np.intp(own) + step) % threads
            for _ in range(count):
                index = _take(taken, 8 * other)
                if index >= (other + 1) * count // threads:
                    break
                _do(task, pack, index)


def _launch(share: int, body: int, count: int, threads: int, arguments: tuple) -> bool:
    return _hand_over(share, body, count, threads, arguments)


@intrinsic
def _take(_: Any, counters: Any, index: Any) -> Any:
    """Return a counter and raise it, in one step."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw('add', builder.gep(first, values[1:]), _WORD(1), 'monotonic')

    return types.intp(counters, types.intp), emit


@intrinsic
def _do(_: Any, task: Any, pack: Any, index: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])

    return types.void(*_WORDS[:3]), emit


@intrinsic
def _hand_over(_: Any, share: Any, body: Any, count: Any, threads: Any, arguments: Any) -> Any:
    """Call `share` with a task that unpacks the arguments for `body`. True means failure."""

    def emit(context: Any, outer: Any, _: Any, values: Any) -> Any:
        def call(builder: Any, pack: Any, address: Any, kinds: list, given: list) -> None:
            kind = context.call_conv.get_function_type(types.none, kinds)
            function = builder.inttoptr(address, kind.as_pointer())
            status = context.call_conv.call_function(builder, function, types.none, kinds, given)
            with builder.if_then(status[0].is_error, likely=False):
                builder.store(_WORD(1), cgutils.gep_inbounds(builder, pack, 0, 0))

        share, body, count, threads, packed = values
        pack = cgutils.alloca_once_value(
            outer, cgutils.pack_struct(outer, [_WORD(0), body, packed])
        )
        task = ir.Function(outer.module, _TASK, 'task')
        task.linkage, inner = 'internal', ir.IRBuilder(task.append_basic_block())
        own = inner.inttoptr(task.args[0], pack.type)
        _, body, packed = cgutils.unpack_tuple(inner, inner.load(own), 3)
        given = [task.args[1], *cgutils.unpack_tuple(inner, packed, len(arguments))]
        call(inner, own, body, [types.intp, *arguments], given)
        inner.ret_void()
        addresses = [outer.ptrtoint(each, _WORD) for each in (task, pack)]
        call(outer, pack, share, _WORDS, [*addresses, count, threads])
        return cgutils.is_not_null(outer, outer.extract_value(outer.load(pack), 0))

    return types.boolean(share, body, count, threads, arguments), emit
