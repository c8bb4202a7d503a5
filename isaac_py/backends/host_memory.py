"""Large blocks of host memory, used again once their arrays are gone.

malloc gives such blocks straight back to the system, which must then zero and map every page of the
next one. That takes longer than most kernels take to fill it.
"""

import ctypes
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

LARGE_BYTES = 8 << 20
MAX_SPARE_BYTES = 1 << 30
_CACHE_LINE, _PAGE = 64, 4096

# An array's address is the first field after its object header, which NumPy's ABI fixes. Reading
# it there, as `DATA_FIELDS[id(array) >> WORD_SHIFT]`, is ten times faster than `array.ctypes.data`.
DATA_FIELDS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
WORD_SHIFT = ctypes.sizeof(ctypes.c_size_t).bit_length() - 1

# Oldest first. No lock: a block may come back from the garbage collector, at any point of any
# thread, and each operation on a deque is atomic.
_spare: deque[np.ndarray] = deque(maxlen=4)


def _take_back(block: np.ndarray) -> None:
    _spare.append(block)
    with suppress(IndexError):
        while sum(each.nbytes for each in _spare.copy()) > MAX_SPARE_BYTES:
            _spare.popleft()


def _block(nbytes: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_spare)):
            if nbytes <= (block := _spare.popleft()).nbytes <= 1.25 * nbytes:
                return block
            _spare.append(block)
    try:
        return np.empty(nbytes, np.uint8)
    except MemoryError:
        _spare.clear()
        return np.empty(nbytes, np.uint8)


def allocate_host(nbytes: int) -> tuple[int, Any]:
    """The address of uninitialised memory on a cache line, and what keeps it: for a large block,
    a buffer of just those bytes."""
    if nbytes < LARGE_BYTES:
        block = np.empty(nbytes + _CACHE_LINE, np.uint8)
        return (DATA_FIELDS[id(block) >> WORD_SHIFT] + _CACHE_LINE) & -_CACHE_LINE, block
    block = _block(nbytes + _PAGE)
    start = DATA_FIELDS[id(block) >> WORD_SHIFT]
    # Other large arrays start early in a page. A load waits for a store to the same place in one.
    skipped = (_PAGE // 2 - start) % _PAGE
    # Views of a view of `block` would refer to `block` itself. These refer to the lease.
    lease = np.frombuffer(block.data, np.uint8, nbytes, skipped)
    weakref.finalize(lease, _take_back, block).atexit = False
    return start + skipped, lease
