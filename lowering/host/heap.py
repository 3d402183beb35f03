"""One heap for large results and workspaces, so that what one leaves the next can use.

The C library hands a large block back to the system when it is freed, and touching its pages again
costs more than most kernels. This heap keeps its pages, but few more than were ever in use at once.
"""

from __future__ import annotations

import bisect
import itertools
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from paddlefx.lowering.host.pages import HUGE_PAGE, Pages, aligned

CHUNK_BYTES = 256 << 20
"""The least that is mapped at a time, and how much may lie idle beside the largest workspace."""

LARGE_BYTES = 512 << 10
"""A result of this size comes from the heap."""

_GRAIN = 4096
_LEAST_SLACK = 8 << 20


class _Chunk(Pages):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._holes = [(0, self.size)]
        self.touched: set[int] = set()
        """The numbers of the huge pages that may be resident."""

    @property
    def is_empty(self) -> bool:
        return self._holes == [(0, self.size)]

    def take(self, size: int) -> int | None:
        """From the lowest hole that fits."""
        for position, (start, end) in enumerate(self._holes):
            if (cut := start + size) <= end:
                self._holes[position : position + 1] = [(cut, end)] if cut < end else []
                self.touched.update(range(start // HUGE_PAGE, (cut - 1) // HUGE_PAGE + 1))
                return start
        return None

    def take_back(self, start: int, end: int) -> None:
        holes = self._holes
        first = last = bisect.bisect(holes, (start, end))
        if first > 0 and holes[first - 1][1] == start:
            first -= 1
            start = holes[first][0]
        if last < len(holes) and holes[last][0] == end:
            end = holes[last][1]
            last += 1
        holes[first:last] = [(start, end)]

    def shed(self, pages: int) -> int:
        """Give up to this many idle pages back to the system, and return how many it was."""
        inner = (range(-(-start // HUGE_PAGE), end // HUGE_PAGE) for start, end in self._holes)
        idle = sorted(self.touched.intersection(itertools.chain(*inner)), reverse=True)[:pages]
        for page in idle:
            self.touched.remove(page)
            self.discard(page * HUGE_PAGE, HUGE_PAGE)
        return len(idle)


class _Loan(NamedTuple):
    array: weakref.ref[Any]
    chunk: _Chunk
    start: int
    end: int


class Heap:
    """Its arrays hold junk. Their memory returns when they die."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._chunks: list[_Chunk] = []
        self._loans: dict[int, _Loan] = {}
        # An array may die on any thread and at any moment, even while that thread holds the lock.
        self._dead: deque[weakref.ref[Any]] = deque()
        self._allowance = CHUNK_BYTES
        self._lent_bytes = self._most_lent_bytes = 0

    def workspace(self, size: int) -> NDArray[np.uint8]:
        """The next call will need as much, so that much more may lie idle."""
        array = self.empty([size], np.uint8)
        self._allowance = max(self._allowance, CHUNK_BYTES + size)
        return array

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        size = aligned(max(math.prod(shape) * np.dtype(dtype).itemsize, 1), _GRAIN)
        with self.lock:
            self._collect()
            chunk, start = self._take(size)
            self._lent_bytes += size
            self._most_lent_bytes = max(self._most_lent_bytes, self._lent_bytes)
            self._shed()
            array = chunk.array(start, shape, dtype)
            # Paddle frees arrays in a C++ destructor. If Python code runs there on a daemon thread
            # while the interpreter exits, the process aborts. So it does only where it must.
            may_overflow = sum(each.size for each in self._chunks) > self._allowance
            reference = weakref.ref(array, self._collect_now if may_overflow else self._dead.append)
            self._loans[id(reference)] = _Loan(reference, chunk, start, start + size)
        return array

    def _take(self, size: int) -> tuple[_Chunk, int]:
        for chunk in self._chunks:
            if (start := chunk.take(size)) is not None:
                return chunk, start
        self._chunks = [chunk for chunk in self._chunks if not chunk.is_empty]
        try:
            self._chunks.append(_Chunk(max(CHUNK_BYTES, size + size // 8)))  # shapes may grow
        except MemoryError:
            self._chunks.append(_Chunk(size))
        return self._take(size)

    def _collect_now(self, reference: weakref.ref[Any]) -> None:
        self._dead.append(reference)
        # Not `acquire`: Ctrl-C may strike as it returns, and the lock would be held for ever.
        if not self.lock.locked():
            with self.lock:
                self._collect()
                self._shed()

    def _collect(self) -> None:
        while self._dead:
            # Ctrl-C may have kept the loan from being recorded.
            if loan := self._loans.pop(id(self._dead.popleft()), None):
                loan.chunk.take_back(loan.start, loan.end)
                self._lent_bytes -= loan.end - loan.start

    def _shed(self) -> None:
        # Holes seldom fit exactly. With no slack, every call would have to touch new pages.
        slack = max(self._most_lent_bytes // 8, _LEAST_SLACK)
        limit = min(self._most_lent_bytes + slack, self._lent_bytes + self._allowance)
        excess = sum(len(chunk.touched) for chunk in self._chunks) - limit // HUGE_PAGE
        for chunk in reversed(self._chunks):
            if excess > 0:
                excess -= chunk.shed(excess)


HEAP = Heap()
os.register_at_fork(
    before=HEAP.lock.acquire, after_in_parent=HEAP.lock.release, after_in_child=HEAP.lock.release
)
