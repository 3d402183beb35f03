"""Locks that are free in a forked child, where the thread that held one does not exist."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

# Not a WeakSet, whose callbacks are in Python and would swallow a signal handler's exception.
_locks: set[weakref.ref[Any]] = set()


def fork_safe_lock(make: Callable[[], Any] = threading.Lock) -> AbstractContextManager[bool]:
    """What it protects must take effect in one step, since a child may start at any moment."""
    lock: AbstractContextManager[bool] = make()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def _free_all() -> None:
    for reference in list(_locks):
        if (lock := reference()) is not None:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_all)
