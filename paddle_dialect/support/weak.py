"""A weak set that runs no Python code when a member dies.

The standard one does, at any moment. If a signal handler raises there, its exception is lost.
"""

import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class WeakSet(Generic[T]):
    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, member: T) -> None:
        self._references.add(weakref.ref(member, self._references.discard))

    def __iter__(self) -> Iterator[T]:
        """The members at this moment. Other threads may add more meanwhile."""
        members = (reference() for reference in self._references.copy())
        return (member for member in members if member is not None)
