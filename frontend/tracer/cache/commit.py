"""How a segment changes what lies outside it: in its turn, and in one step.

Guards read before the graph runs and Python objects are written after it, and the graph lets other
threads run. So segments that write the same objects take turns. Code that is not compiled takes
none, so an item is claimed from its container before the graph runs, and the other changes are
repeated as the operations that they were.
"""

import collections
import functools
import itertools
import operator
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

from paddlefx.frontend.tracer.guards.kinds import container_base
from paddlefx.frontend.tracer.interpreter.frames import Position
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Arguments, Marker, Value

STALE = Marker("STALE")
"""A segment's result if another thread has changed what its guards read. Nothing has happened."""

Committed: TypeAlias = list[tuple[Position | None, Arguments]]
"""Empty until a segment has committed. Then it holds where the call stands, and its slots."""

_queue: list["Turn"] = []
_latest_commit: list[object] = [None]


class Turn:
    """It is over when its lock is free, which a `with` ensures even against a signal handler."""

    __slots__ = ("_committed", "_objects", "_seen", "_thread", "_undo", "lock")

    def __init__(self, committed: Committed) -> None:
        self.lock = threading.Lock()
        self._committed = committed
        self._thread = threading.get_ident()
        self._seen = _latest_commit[0]
        self._objects: set[int] = set()
        self._undo: list[Callable[[], object]] = []

    def wait_for(self, objects: set[int]) -> bool:
        """Wait for earlier writers of these ids. Say whether the guards still hold."""
        if self._objects:
            return objects <= self._objects
        self._objects = objects
        _queue.append(self)
        if _queue[0] is not self:
            queue = _queue.copy()
            earlier = queue[: queue.index(self)]
            # A signal handler's call cannot wait: others may wait for the call that it interrupts.
            if not any(turn._thread == self._thread and turn.lock.locked() for turn in earlier):
                for turn in earlier:
                    if not objects.isdisjoint(turn._objects):
                        with turn.lock:
                            pass
        return self._seen is _latest_commit[0]

    def claim(self, container: Value, place: Value, expected: Value) -> bool:
        """Remove the item at an index or a key, unless another thread has been quicker."""
        try:
            item, undo = _remove(container, place)
        except LookupError:
            item = ABSENT
        else:
            self._undo.append(undo)
        if item is not ABSENT and (expected is ABSENT or item is expected):
            return True
        self._give_back()
        return False

    def commit(self, changes: Sequence[Arguments], end: Position | None, slots: Arguments) -> None:
        """Each change is a C function and its arguments, so no thread or handler comes between."""
        records = (self._committed.append, (end, slots)), (_latest_commit.__setitem__, 0, object())
        list(itertools.starmap(operator.call, (*records, *changes)))

    def leave(self) -> None:
        if not self._committed:
            self._give_back()
        if self._objects:
            _queue.remove(self)

    def _give_back(self) -> None:
        while self._undo:
            self._undo.pop()()


def in_turn(
    segment: Callable[[Arguments, Turn], Value], slots: Arguments, committed: Committed
) -> Value:
    """Run a segment that changes something."""
    while True:
        turn = Turn(committed)
        with turn.lock:
            try:
                if (results := segment(slots, turn)) is STALE:
                    results = segment(slots, turn)
            finally:
                turn.leave()
        if results is not STALE:
            return results


def _remove(container: Value, place: Value) -> tuple[Value, Callable[[], object]]:
    """Return the item, and a function that puts it back."""
    base: Value = container_base(type(container))
    if base is set:
        set.remove(container, place)
        return place, functools.partial(set.add, container, place)
    if issubclass(base, dict):
        keys = list(base.keys(container))
        item = base.pop(container, place)
        return item, functools.partial(_put_back, container, base, place, item, keys)
    if base is collections.deque:
        item = base.pop(container) if place else base.popleft(container)
    else:
        item = base.pop(container, place)
    if place == -1:
        return item, functools.partial(base.append, container, item)
    return item, functools.partial(base.insert, container, place + (place < 0), item)


def _put_back(mapping: Value, base: Value, key: Value, item: Value, order: list[Value]) -> None:
    base.__setitem__(mapping, key, item)
    for later in order[order.index(key) + 1 :] if key in order else ():
        if (value := base.pop(mapping, later, ABSENT)) is not ABSENT:
            base.__setitem__(mapping, later, value)


def _forget_other_threads() -> None:
    _queue[:] = [turn for turn in _queue if turn._thread == threading.get_ident()]


os.register_at_fork(after_in_child=_forget_other_threads)
