"""Keeps the memory of dead results, since the driver's allocator waits for the whole GPU."""

from collections import defaultdict, deque
from collections.abc import Set
from typing import TypeAlias

from paddlefx.lowering.cuda.runtime.gpu import Allocation, Gpu
from paddlefx.lowering.host.pages import aligned
from paddlefx.paddle_dialect.support.locks import fork_safe_lock

_MOST_KEPT_BYTES = 256 << 20

Reader: TypeAlias = tuple[int, int | None]
"""A stream's handle, and the thread if that handle means another stream on each."""


class Pool:
    """A block that another stream has read is reused only once ours has waited for that stream.

    The stream may have been destroyed since, so we wait only when its library names it again.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, fork_safe_lock()
        self._dead: deque[tuple[Allocation, Set[Reader]]] = deque()
        self._in_use_by: dict[Reader, list[Allocation]] = defaultdict(list)
        self._idle: dict[int, list[Allocation]] = defaultdict(list)
        self._kept_bytes = self._largest = 0

    def take(self, size: int) -> Allocation:
        grain = max(512, 1 << max(size.bit_length() - 3, 0))  # so that near sizes share blocks
        size = aligned(max(size, 1), grain)
        with self._lock:
            self._collect()
            if self._kept_bytes > _MOST_KEPT_BYTES + 2 * self._largest:
                self._empty()
            self._largest = max(self._largest, size)
            if self._idle[size]:
                self._kept_bytes -= size
                return self._idle[size].pop()
            try:
                return self._gpu.allocate(size)
            except MemoryError:
                self._empty()
                return self._gpu.allocate(size)

    def give_back(self, block: Allocation, readers: Set[Reader]) -> None:
        """An array may die on any thread and at any moment, so this takes no lock."""
        self._dead.append((block, readers))

    def meet(self, reader: Reader) -> None:
        """Make a stream wait for our work so far, and our later work wait for the stream's."""
        with self._lock:
            self._collect()
            with self._gpu.turn(reader[0]):
                for block in self._in_use_by.pop(reader, ()):
                    self._idle[block.size].append(block)

    def _collect(self) -> None:
        """A block with several readers is left to the driver to free."""
        while self._dead:
            block, readers = self._dead.popleft()
            if len(readers) < 2:
                shelf = self._in_use_by[next(iter(readers))] if readers else self._idle[block.size]
                shelf.append(block)
                self._kept_bytes += block.size

    def _empty(self) -> None:
        self._idle.clear()
        self._in_use_by.clear()
        self._kept_bytes = self._largest = 0
