"""What libraries define in their modules and classes. Users may patch it, but seldom do."""

import gc
import itertools
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import NamedTuple

from paddlefx.frontend.tracer.interpreter.values import ABSENT, Value


class Definition(NamedTuple):
    namespace: dict[str, Value]
    name: str
    found: Value
    """It may be ABSENT: a method that a class only inherits can be patched too."""


class FunctionField(NamedTuple):
    """The code or the defaults of a library's function."""

    function: FunctionType
    name: str
    found: Value


def namespace_of(cls: type) -> dict[str, Value]:
    """The dict behind a class's read-only `__dict__`."""
    namespace: dict[str, Value] = gc.get_referents(vars(cls))[0]
    return namespace


def is_ours(namespace: dict[str, Value]) -> bool:
    module = namespace.get("__module__") or namespace.get("__name__")
    return isinstance(module, str) and module.partition(".")[0] == "paddlefx"


class Definitions:
    """Checks hundreds of them in one loop of C code."""

    def __init__(self, definitions: Sequence[Definition], fields: Sequence[FunctionField]) -> None:
        self._namespaces, self._names, self._found = _columns(definitions)
        self._functions, self._fields, self._values = _columns(fields)
        self.holders = list(
            {id(each): each for each in self._namespaces + self._functions}.values()
        )

    def check(self) -> list[Value] | None:
        """Give None if one has changed, and otherwise their holders, for a footprint."""
        found = map(dict.get, self._namespaces, self._names, itertools.repeat(ABSENT))
        values = map(getattr, self._functions, self._fields)
        is_same = all(map(operator.is_, found, self._found))
        return self.holders if is_same and all(map(operator.is_, values, self._values)) else None


def _columns(rows: Sequence[tuple[Value, str, Value]]) -> list[list[Value]]:
    return [[row[column] for row in rows] for column in range(3)]
