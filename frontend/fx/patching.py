"""Swaps functions for recording ones wherever traced code can reach them, and swaps them back.

Many of Paddle's functions are written in C and take no stand-in for a tensor, so the only place
to catch a call is the reference through which it is made.
"""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from types import (
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import paddle

from paddlefx.frontend.fx.graph_layer import GraphLayer

_MISSING = object()
_LIBRARIES = frozenset({"paddlefx", "numpy", *sys.stdlib_module_names} - {"__main__"})


class Patcher(ExitStack):
    def __init__(
        self,
        substitute: Callable[[object], Callable[..., Any] | None],
        is_leaf: Callable[[Any], bool],
        builtin_substitutes: Mapping[str, Callable[..., Any]],
    ) -> None:
        super().__init__()
        self._substitute = substitute
        self._is_leaf = is_leaf
        self._builtins = builtin_substitutes
        self._seen: dict[object, object] = {}
        self._pending: list[tuple[Any, frozenset[str]]] = []

    def set_attribute(self, owner: Any, name: str, value: object) -> None:
        old = vars(owner).get(name, _MISSING) if isinstance(owner, type) else getattr(owner, name)
        setattr(owner, name, value)
        self.callback(*((delattr, owner, name) if old is _MISSING else (setattr, owner, name, old)))

    def patch_module(self, module: ModuleType) -> None:
        for name, member in list(vars(module).items()):
            if (new := self._substitute(member)) is not None:
                self._set_item(vars(module), name, new)

    def patch_reachable(self, root: object) -> None:
        """Follow attributes, containers, closures, defaults and the globals that code names."""
        self._pending.append((root, frozenset()))
        while self._pending:
            value, names = self._pending.pop()
            key = (id(value), names) if isinstance(value, ModuleType) else id(value)
            if key not in self._seen:
                self._seen[key] = value
                self._visit(value, names)

    def _visit(self, value: Any, names: frozenset[str]) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, ModuleType):
            if not is_library(value.__name__):
                self._visit_items(vars(value), names & vars(value).keys(), names)
        elif isinstance(value, dict):
            self._visit_items(value, list(value))
        elif isinstance(value, list):
            self._visit_items(value, range(len(value)))
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, paddle.nn.Layer) and self._is_leaf(value):
            return
        else:
            self._pending += [(part, names) for part in _parts(value)]

    def _visit_function(self, function: FunctionType) -> None:
        scope, names = function.__globals__, frozenset(_names_in(function.__code__))
        is_generated = function.__code__.co_filename.startswith("<paddlefx")
        if is_generated or not is_library(scope.get("__name__", "")):
            self._visit_items(scope, names & scope.keys(), names)
            for name in names & self._builtins.keys() - scope.keys():
                self._set_item(scope, name, self._builtins[name])
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                self._visit_attribute(cell, "cell_contents", cell.cell_contents, names)
        self._visit_attribute(function, "__defaults__", function.__defaults__)
        self._pending.append((function.__kwdefaults__, names))

    def _visit_class(self, cls: type) -> None:
        if not is_library(cls.__module__) and cls not in (paddle.nn.Layer, paddle.Tensor):
            for name, member in list(vars(cls).items()):
                self._visit_attribute(cls, name, member)
            self._pending += [(base, frozenset()) for base in cls.__bases__]

    def _visit_items(
        self, owner: Any, keys: Iterable[Any], names: frozenset[str] = frozenset()
    ) -> None:
        for key in keys:
            if (new := self._replacement(owner[key], names)) is not owner[key]:
                self._set_item(owner, key, new)

    def _visit_attribute(
        self, owner: Any, name: str, value: object, names: frozenset[str] = frozenset()
    ) -> None:
        if (new := self._replacement(value, names)) is not value:
            self.set_attribute(owner, name, new)

    def _replacement(self, value: Any, names: frozenset[str]) -> Any:
        """What is to stand where `value` does. What cannot be changed in place is made anew."""
        if (new := self._substitute(value)) is not None:
            return new
        if type(value) is tuple:
            items = tuple(self._replacement(item, names) for item in value)
            return value if all(map(operator.is_, items, value)) else items
        if isinstance(value, functools.partial) and (new := self._substitute(value.func)):
            return functools.partial(new, *value.args, **value.keywords)
        if isinstance(value, staticmethod) and (new := self._substitute(value.__func__)):
            return staticmethod(new)
        if not isinstance(value, int | float | str | paddle.Tensor | None):
            self._pending.append((value, names))
        return value

    def _set_item(self, owner: Any, key: Any, value: object) -> None:
        old = owner.get(key, _MISSING) if isinstance(owner, dict) else owner[key]
        owner[key] = value
        self.callback(_restore_item, owner, key, value, old)


def _restore_item(owner: Any, key: Any, ours: object, old: object) -> None:
    """Unless the traced code has put something of its own there."""
    with contextlib.suppress(LookupError):
        if owner[key] is ours and old is _MISSING:
            del owner[key]
        elif owner[key] is ours:
            owner[key] = old


def is_library(module: str) -> bool:
    """Whether nothing in a module needs a visit. Paddle's layers may be traced into."""
    top = module.partition(".")[0]
    return top in _LIBRARIES or (top == "paddle" and not module.startswith(_PADDLE_MODELS))


_PADDLE_MODELS = ("paddle.nn.layer.", "paddle.vision.", "paddle.incubate.nn.layer.")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else ()


def _parts(value: Any) -> list[object]:
    match value:
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case functools.partial():
            return [value.func, value.keywords, *value.args]
        case GraphLayer():
            return [value.forward, vars(value)]
        case tuple():
            return list(value)
    is_plain = isinstance(value, SimpleNamespace) or not is_library(type(value).__module__)
    return [getattr(value, "__dict__", None), type(value)] if is_plain else []
