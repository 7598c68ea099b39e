"""Memory that serves frame after frame. Fresh pages cost more than the arithmetic in them."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros that begin on a cache line, with one to spare on either side."""
    size = math.prod(shape)
    memory = np.zeros(size + 48, np.float32)
    return memory[16 + -memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


def features(shape: tuple[int, ...], deep: bool = False) -> np.ndarray:
    """Return DxCxHxW zeros, channels last in memory, inside a rim that serves as padding.

    Only `deep` features have that rim along their depth too.
    """
    depth, channels, height, width = shape
    whole = aligned((depth + 2 * deep, height + 2, width + 2, channels))
    return whole[deep : deep + depth, 1:-1, 1:-1].transpose(0, 3, 1, 2)


class Buffer:
    """Hands out the same memory for as long as the same shape is asked for."""

    def __init__(self, make: Callable[[tuple[int, ...]], np.ndarray] = features) -> None:
        self._make, self._array = make, np.empty(0)

    def __call__(self, *shape: int) -> np.ndarray:
        """Return an array of that shape, with what was last written to it."""
        if shape != self._array.shape:
            self._array = self._make(shape)
        return self._array

    def adopt(self, source: Any) -> np.ndarray:
        """Return an array as it is, or a tensor's copy in this buffer."""
        if isinstance(source, Tensor):
            self(*source.shape)[:] = source.numpy()
            return self._array
        return source


class Recycler:
    """Hands out arrays to keep, and takes their memory back once no view of it is left."""

    def __init__(self) -> None:
        self._free: deque[bytearray] = deque(maxlen=2)

    def __call__(self, *shape: int) -> np.ndarray:
        """Return a float32 array that is not cleared."""
        size = 4 * math.prod(shape)
        memory = self._free.pop() if self._free else bytearray()
        if len(memory) != size:
            memory = bytearray(size)
        flat = np.frombuffer(memory, np.float32)  # Every view has this as its base.
        weakref.finalize(flat, self._free.append, memory)
        return flat.reshape(shape)
