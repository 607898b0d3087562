"""Keep freed buffers for the next block, but not for ever."""

import ctypes
import platform
import sys
from functools import cache

_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3


@cache
def reuse_freed_memory() -> None:
    """Set glibc's allocator to the thresholds at which it settles by itself after freeing a large array.

    Dask starts workers with a setting that freezes them at 128 KiB. Every block's buffers then come fresh from
    the system, and faulting their pages in takes longer than the kernels do.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 64 << 20)


def release_freed_memory() -> None:
    """Dask counts it as in use, and pauses a worker that seems nearly full until it is given back."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
