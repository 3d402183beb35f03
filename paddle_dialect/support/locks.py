"""Locks that are free in a forked child, where the thread that held one does not exist."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from paddlefx.paddle_dialect.support.weak import WeakSet

_locks: WeakSet[Any] = WeakSet()


def fork_safe_lock(make: Callable[[], Any] = threading.Lock) -> AbstractContextManager[bool]:
    """What it protects must take effect in one step, since a child may start at any moment."""
    lock: AbstractContextManager[bool] = make()
    _locks.add(lock)
    return lock


def _free_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_all)
