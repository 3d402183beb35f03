"""A `cached_property` that takes no lock.

Python 3.11's has one for all instances, and a child hangs on it if it was held at the fork.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # If threads race, they all get the first result.
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
