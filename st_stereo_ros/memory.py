"""Memory for the package's own processes. The library leaves its host's allocator alone."""

import ctypes
import platform

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in megabytes.
_LIMITS = {-1: 256, -2: 64, -3: 32}


def reuse_freed_memory() -> None:
    """Keep a frame's buffers for the next. Handing them back costs a page fault every 4 kB."""
    if platform.libc_ver()[0] == 'glibc':
        for parameter, megabytes in _LIMITS.items():
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)
