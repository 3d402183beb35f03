"""The GPUs of this process, each with the one arena that all its graphs share."""

from __future__ import annotations

import os
import weakref
from typing import Protocol

from paddlefx.lowering.cuda.runtime.gpu import Allocation, Gpu
from paddlefx.paddle_dialect.support.locks import fork_safe_lock

_PATIENCE = 256  # calls in a row that need under a quarter of the arena, before it shrinks


class ArenaUser(Protocol):
    def forget_addresses(self) -> None: ...


class Arena:
    """Holds the temporaries of whichever call has the GPU's turn, and is used only in a turn."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._memory: Allocation | None = None
        self._users: weakref.WeakSet[ArenaUser] = weakref.WeakSet()
        self._small_calls = 0

    def reserve(self, size: int, user: ArenaUser) -> int:
        """Its address. If that changes, all who have asked are told to forget the old one."""
        capacity = self._memory.size if self._memory else 0
        self._small_calls = self._small_calls + 1 if 4 * size < capacity else 0
        if self._memory is None or size > capacity or self._small_calls > _PATIENCE:
            for each in list(self._users):
                each.forget_addresses()
            self._memory, self._small_calls = None, 0  # the card may not hold both
            try:
                self._memory = self.gpu.allocate(size + size // 8)  # shapes may grow
            except MemoryError:
                self._memory = self.gpu.allocate(size)
        self._users.add(user)
        return self._memory.address


_arenas: dict[int | None, Arena] = {}
_lock = fork_safe_lock()


def arena_on(index: int) -> Arena:
    """With TRITON_INTERPRET set, every index names the interpreter."""
    is_interpreted = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes")
    key = None if is_interpreted else index
    with _lock:
        if key not in _arenas:
            _arenas[key] = Arena(_open(key))
        return _arenas[key]


def _open(index: int | None) -> Gpu:
    if index is None:
        from paddlefx.lowering.cuda.runtime.interpreter import InterpretedGpu

        return InterpretedGpu()
    from paddlefx.lowering.cuda.runtime.driver import DriverGpu

    return DriverGpu(index)
