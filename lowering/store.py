"""The one store of what is derived from weights: folded, packed, or copied to a device.

An entry is keyed by its recipe and its sources, so all graphs share it. It is freed with its last
lease. Compiled graphs lie in reference cycles, so a lease also ends as soon as a source dies.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np

from paddlefx.paddle_dialect.ir.weights import Array, Live, Weight, live_sources
from paddlefx.paddle_dialect.support.locks import fork_safe_lock
from paddlefx.paddle_dialect.support.weak import WeakSet

T = TypeVar("T")

_entries: weakref.WeakValueDictionary[Hashable, "Entry"] = weakref.WeakValueDictionary()
_leases: WeakSet["Lease[Any]"] = WeakSet()
_listeners: list[Callable[[], None]] = []
_lock = fork_safe_lock(threading.RLock)


class Entry:
    def __init__(self, sources: list[Live]) -> None:
        self.value: Any = None
        self._sources = sources
        self._generations: list[int | None] | None = None

    def current(self, make: Callable[[T | None], T]) -> T:
        """The value, made again if a source has changed. `make` may overwrite the stale one."""
        with _lock:
            generations = [s.monitor.generation if s.monitor else None for s in self._sources]
            if generations != self._generations or None in generations:
                self._generations = None  # in case `make` is interrupted
                self.value = make(self.value)
                self._generations = generations
            value: T = self.value
            return value


class Lease(Generic[T]):
    """One compiled graph's hold on entries, and on what it has built from them."""

    def __init__(self) -> None:
        self.loaded: T | None = None
        """None once the lease has ended. The graph then loads its weights again."""

        self._entries: set[Entry] = set()
        with _lock:
            _leases.add(self)

    def load(self, build: Callable[[], T]) -> T:
        """`build` asks for entries. Those that it asks for again are not made again."""
        with _lock:
            _earlier, self._entries = self._entries, set()
            self.loaded = loaded = build()
            return loaded

    def release(self) -> None:
        self.loaded, self._entries = None, set()

    def entry(self, key: Hashable, weights: Iterable[Weight]) -> Entry:
        """`key` tells the value from all others, and `weights` are what it is made from."""
        sources = live_sources(weights)
        with _lock:
            entry = _entries.setdefault(key, Entry(sources))
            self._entries.add(entry)
            for source in sources:
                source.dependents.add(self)
            return entry

    def array(self, weight: Weight) -> Array:
        """The weight in row-major order on the host, read in place if it can be."""
        entry = self.entry(weight, [weight])
        if isinstance(weight, Live) and (view := weight.view()) is not None:
            return view
        return entry.current(lambda _: np.asarray(weight.array(), order="C"))


def on_refresh(listener: Callable[[], None]) -> None:
    _listeners.append(listener)


def refresh() -> None:
    """Free every folded and packed weight. Each compiled graph makes its own on its next call."""
    with _lock:
        _entries.clear()
        for lease in _leases:
            lease.release()
    for listener in _listeners:
        listener()
