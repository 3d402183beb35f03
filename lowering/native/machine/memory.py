"""Large blocks of memory, for arenas and packed weights."""

from __future__ import annotations

import contextlib
import mmap

import numpy as np

from paddlefx.paddle_dialect.errors import SizeOverflow

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


class Block:
    """Zeroed pages that go back to the system with this object, huge ones where it pays."""

    def __init__(self, size: int) -> None:
        if size >= 2**63:
            raise SizeOverflow("the size of a tensor overflows an int64")
        is_huge = size >= _HUGE_PAGE // 2
        alignment = _HUGE_PAGE if is_huge else mmap.PAGESIZE
        self.size = aligned(max(size, 1), alignment)
        try:
            pages = mmap.mmap(-1, self.size + alignment, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"cannot allocate {size:,} bytes for a compiled graph") from error
        if is_huge and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(pages, np.uint8)
        self.address = aligned(memory.ctypes.data, alignment)
        self.bytes = memory[self.address - memory.ctypes.data :][: self.size]
