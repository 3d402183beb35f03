"""Chooses the step at which to raise an interrupt that arrives while a trace's graph is running.

A graph has no lines. The interrupt should meet the handlers that most of its work ran under, and
must not meet a `finally` whose writes the graph may have made already.
"""

import collections
from collections.abc import Hashable


class Landing:
    def __init__(self) -> None:
        self._first_steps: dict[Hashable, int] = {}
        self._ops = collections.Counter[Hashable]()
        self._last_write: int | None = None

    def note_op(self, step: int, handlers: Hashable, *, writes: bool) -> None:
        self._first_steps.setdefault(handlers, step)
        self._ops[handlers] += 1
        if writes:
            self._last_write = step

    @property
    def step(self) -> int:
        if self._last_write is not None or not self._ops:
            return self._last_write or 0
        return self._first_steps[self._ops.most_common(1)[0][0]]
