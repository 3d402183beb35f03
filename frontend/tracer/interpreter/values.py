"""The few special values that sit among ordinary Python objects in the interpreter."""

from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, TypeAlias

Value: TypeAlias = Any
"""Any object of the interpreted program. Its type is known only while that program runs."""

Arguments: TypeAlias = Sequence[Value]
Keywords: TypeAlias = Mapping[str, Value]


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class Marker:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


NULL = Marker("NULL")
"""An unbound local, or the empty slot of a call."""

ABSENT = Marker("ABSENT")
"""What a lookup gives when it finds nothing."""

NOTHING = Marker("NOTHING")
"""The same for our own code that is traced, where a variable cannot hold the other two."""


class Raised(BaseException):
    """Carries an exception of the interpreted program, to tell it from a fault of our own."""

    def __init__(
        self, exception: BaseException, *, again: bool = False, chained: bool = False
    ) -> None:
        self.exception = exception
        self.again = again
        """The current frame is already in the exception's traceback."""

        self.chained = chained or again
        """Its `__context__` is settled."""


def code_of(callee: Value) -> CodeType | None:
    return callee.__code__ if type(callee) is FunctionType else None
