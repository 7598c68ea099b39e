"""Memory that is used over and over. Fresh pages cost more than the arithmetic in them."""

import collections
import contextlib
import contextvars
import math
import weakref
from collections.abc import Iterator

import numpy as np

_serving: contextvars.ContextVar['Pool'] = contextvars.ContextVar('serving')


def aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros that begin on a cache line, with one to spare on either side."""
    size = math.prod(shape)
    memory = np.zeros(size + 48, np.float32)
    return memory[16 + -memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


class Pool:
    """Hands out `aligned` arrays, and takes their memory back once no view of it is left."""

    def __init__(self, spares: int | None = None) -> None:
        """`spares` limits how many unused arrays of a kind are kept."""
        self._free: dict[tuple, collections.deque] = collections.defaultdict(
            lambda: collections.deque(maxlen=spares)
        )

    def __call__(self, *shape: int, kind: object = None) -> np.ndarray:
        """Return zeros, or what was last written to an array of this shape and kind."""
        free = self._free[shape, kind]
        memory = free.pop() if free else aligned(math.prod(shape)).data
        flat = np.frombuffer(memory, np.float32)  # Every view has this as its base.
        weakref.finalize(flat, free.append, memory).atexit = False
        return flat.reshape(shape)

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Be the source of this thread's `array` and `features`."""
        token = _serving.set(self)
        try:
            yield
        finally:
            _serving.reset(token)


def array(*shape: int, kind: object = None) -> np.ndarray:
    """Return a contiguous array from the pool that is serving, or a new one."""
    return _serving.get(Pool())(*shape, kind=kind)


def features(depth: int, channels: int, height: int, width: int, deep: bool = False) -> np.ndarray:
    """Return an array with its channels last in memory, in a rim of zeros that serves as padding.

    Only `deep` features have that rim along their depth too.
    """
    whole = array(depth + 2 * deep, height + 2, width + 2, channels, kind=deep)
    return whole[deep : deep + depth, 1:-1, 1:-1].transpose(0, 3, 1, 2)
