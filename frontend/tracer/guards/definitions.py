"""What libraries define in their modules and classes. Users may patch it, but seldom do."""

import gc
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from paddlefx.frontend.tracer.interpreter.values import ABSENT, Value


class Definition(NamedTuple):
    namespace: dict[str, Value]
    name: str
    found: Value
    """It may be ABSENT: a method that a class only inherits can be patched too."""


def namespace_of(cls: type) -> dict[str, Value]:
    """The dict behind a class's read-only `__dict__`."""
    namespace: dict[str, Value] = gc.get_referents(vars(cls))[0]
    return namespace


def is_ours(namespace: dict[str, Value]) -> bool:
    module = namespace.get("__module__") or namespace.get("__name__")
    return isinstance(module, str) and module.partition(".")[0] == "paddlefx"


class Definitions:
    """Checks hundreds of them in one loop of C code."""

    def __init__(self, definitions: Sequence[Definition]) -> None:
        self._holders, self._names, self._found = zip(*definitions, strict=True)
        self.namespaces = list({id(names): names for names in self._holders}.values())

    def check(self) -> list[dict[str, Value]] | None:
        """Give None if one has changed, and otherwise the namespaces, for a footprint."""
        now = map(dict.get, self._holders, self._names, itertools.repeat(ABSENT))
        return self.namespaces if all(map(operator.is_, now, self._found)) else None
