"""Writes the code that recreates a trace's objects, and repeats its effects, after each run."""

import collections
import functools
import gc
import re
import types
import warnings
from collections.abc import Iterable

import numpy as np

from paddlefx.frontend.tracer.builtins.classes import dict_of
from paddlefx.frontend.tracer.builtins.iteration import ITERATOR_TYPES, VIEW_TYPES
from paddlefx.frontend.tracer.guards import kinds
from paddlefx.frontend.tracer.guards.heap import (
    Deferred,
    DynamicScalar,
    LazyValue,
)
from paddlefx.frontend.tracer.guards.storage import ContainerHeap, read_field
from paddlefx.frontend.tracer.interpreter.eager import Resume, real_generator
from paddlefx.frontend.tracer.interpreter.frames import Frame
from paddlefx.frontend.tracer.interpreter.generators import Generator
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Value
from paddlefx.frontend.tracer.tensors import GraphBreak, Symbolic, TracedTensor

_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__doc__", "__module__"),
    *("__defaults__", "__kwdefaults__", "__annotations__"),
)
_CANNOT_BE_INSTANTIATED = 1 << 7
_EXCEPTION_FIELDS = ("args", "__cause__", "__context__")


class Reconstruction:
    """Its statements run after the graph, whose results they find in the list `live`."""

    def __init__(self, heap: ContainerHeap, resume: Resume | None = None) -> None:
        self._make_generator = functools.partial(real_generator, resume)
        self.statements: list[str] = []
        self.live: list[TracedTensor | Symbolic] = []
        self._heap = heap
        self._guards = heap.guards
        self._built: dict[int, tuple[Value, str]] = {}
        self._empty_cells: list[tuple[str, types.CellType]] = []

    def has_built(self, value: Value) -> bool:
        return id(value) in self._built

    def expression(self, value: Value) -> str:
        if isinstance(value, LazyValue | DynamicScalar):
            return self._guards.variable(value.source)
        if id(value) in self._built:
            return self._built[id(value)][1]
        is_result = self._heap.standalone or id(value) not in self._heap.objects
        if isinstance(value, TracedTensor | Symbolic) and is_result:
            self.live.append(value)
            return self._name(value, f"live[{len(self.live) - 1}]")
        if external := self._heap.objects.get(id(value)):
            return self._guards.variable(external.source)
        if kinds.is_constant(value) or kinds.is_definition(value) or type(value) is re.Match:
            return self._guards.constant(value)
        return self._build(value)

    def add_calls(self, calls: Iterable[Deferred]) -> None:
        for call in calls:
            self._name(call, self._call(call.function, *call.operands))

    def changes(self) -> list[str]:
        """For each change to an external object, a tuple of a function and its arguments.

        Nothing can be added later.
        """
        changes = [
            f"({self._guards.constant(method)}, {self._list((each.value, *operands))})"
            for each in self._heap.written
            for method, operands, is_claim in (*each.effects, *each.field_effects)
            if not is_claim
        ]
        while self._empty_cells:
            name, cell = self._empty_cells.pop()
            self.statements.append(f"{name}.cell_contents = {self.expression(cell.cell_contents)}")
        return changes

    def _name(self, value: Value, expression: str) -> str:
        name = self._guards.new_variable()
        self.statements.append(f"{name} = {expression}")
        self._built[id(value)] = value, name
        return name

    def _list(self, values: Iterable[Value]) -> str:
        return "".join(f"{self.expression(value)}, " for value in values)

    def _call(self, function: Value, *operands: Value) -> str:
        return f"{self._guards.constant(function)}({self._list(operands)})"

    def _build(self, value: Value) -> str:
        cls = type(value)
        if cls is tuple:
            return self._name(value, f"({self._list(value)})")
        if cls is types.CellType:
            return self._build_cell(value)
        if cls is Generator:
            return self._build_generator(value)
        if cls in ITERATOR_TYPES:
            return self._build_iterator(value)
        if cls is np.ndarray and self._is_shared(value):
            raise GraphBreak("a view of a NumPy array outlives the graph", "return a copy")
        if construction := _construction(self._heap, value):
            name = self._name(value, self._call(*construction))
            self._fill(name, value)
            return name
        raise GraphBreak(
            f"a {cls.__name__} outlives the graph, and cannot be made again",
            "make it outside the compiled function",
        )

    def _is_shared(self, array: Value) -> bool:
        """Arrays are made again one by one. A read-only one is part of an external array."""
        others = [other for other, _ in self._built.values() if type(other) is np.ndarray]
        return not array.flags.writeable or any(np.shares_memory(array, each) for each in others)

    def _fill(self, name: str, value: Value) -> None:
        """Give a new object its contents. They come second, because they may lead back to it."""
        if base := kinds.container_base(type(value)):
            self.statements.append(self._call(_fill_container, value, base, _snapshot(value, base)))
        for descriptor, held in _fields(value):
            self.statements.append(self._call(descriptor.__set__, value, held))
        if type(value) is not kinds.Identity and (names := dict_of(value)):
            self._name(names, self._call(dict_of, value))
            self._fill(self.expression(names), names)

    def _build_cell(self, cell: types.CellType) -> str:
        name = self._name(cell, self._call(types.CellType))
        if cell != types.CellType():
            self._empty_cells.append((name, cell))
        return name

    def _build_generator(self, generator: Generator) -> str:
        frame = generator.frame
        if frame is None:
            return self._name(generator, self._call(self._make_generator, None))
        self._heap.pin(frame.globals, "globals()")
        parts = frame.globals, frame.locals, frame.stack, frame.counter, frame.handling
        copy = self._call(functools.partial(Frame, frame.code), *parts)
        return self._name(generator, f"{self._guards.constant(self._make_generator)}({copy})")

    def _build_iterator(self, iterator: Value) -> str:
        make, operands, *state = _pickling(iterator, "__reduce__")
        name = self._name(iterator, self._call(make, *operands))
        if state and state[0] is not None:
            self.statements.append(self._call(_pickling, iterator, "__setstate__", state[0]))
        return name


def _construction(heap: ContainerHeap, value: Value) -> tuple[Value, ...] | None:
    """The function that makes an object like this one, still empty, and then its arguments."""
    cls = type(value)
    if cls is types.FunctionType:
        heap.pin(value.__globals__, "globals()")
        return cls, value.__code__, value.__globals__, None, None, value.__closure__
    if cls is types.MethodType:
        return _bind, value.__func__, value.__self__
    if cls is slice:
        return cls, value.start, value.stop, value.step
    if cls is super:
        return cls, value.__thisclass__, value.__self__
    if cls is kinds.Identity:
        return id, value.owner
    if cls is types.MappingProxyType:
        return cls, gc.get_referents(value)[0]
    if cls in VIEW_TYPES:
        return _view, gc.get_referents(value)[0], cls.__name__.partition("_")[2]
    if cls is np.ndarray:
        return np.copy, heap.pin(value.copy(), "an array").real
    if cls is functools.partial:
        return _partial, value.func, value.args, value.keywords
    if issubclass(cls, tuple | frozenset):
        base: Value = tuple if issubclass(cls, tuple) else frozenset
        return base.__new__, cls, list(base.__iter__(value))
    if cls is collections.deque:
        return cls, (), value.maxlen
    new = kinds.c_allocator(cls)
    made_by_c = new.__self__
    if cls.__flags__ & _CANNOT_BE_INSTANTIATED:
        return None
    if issubclass(made_by_c, BaseException):
        return new, cls, *value.args
    return (new, cls) if made_by_c in (object, types.SimpleNamespace, *kinds.CONTAINERS) else None


def _fields(value: Value) -> list[tuple[Value, Value]]:
    """What an object keeps outside its `__dict__`, with the descriptor of each."""
    cls = type(value)
    names: list[str] = []
    if cls is types.FunctionType:
        return [(vars(cls)[name], getattr(value, name)) for name in _FUNCTION_FIELDS]
    if isinstance(value, BaseException):
        names += _EXCEPTION_FIELDS
    if isinstance(value, collections.defaultdict):
        names.append("default_factory")
    descriptors = [getattr(cls, name) for name in names] + [
        slot
        for base in cls.__mro__
        if "__slots__" in vars(base) or issubclass(base, BaseException)
        for slot in vars(base).values()
        if type(slot) is types.MemberDescriptorType
    ]
    found = [(descriptor, read_field(descriptor, value)) for descriptor in descriptors]
    # An exception's C members read as None when unset, and setting them would change its text.
    unset = (ABSENT, None) if isinstance(value, OSError) else (ABSENT,)
    return [(field, held) for field, held in found if not any(held is mark for mark in unset)]


def _snapshot(container: Value, base: Value) -> tuple[Value, ...]:
    return tuple(base.items(container) if issubclass(base, dict) else base.__iter__(container))


def _fill_container(container: Value, base: Value, contents: tuple[Value, ...]) -> None:
    if issubclass(base, dict):
        for key, value in contents:
            base.__setitem__(container, key, value)
    else:
        (set.update if base is set else base.extend)(container, contents)


def _pickling(iterator: Value, method: str, *state: Value) -> Value:
    if kinds.module_of(type(iterator)) != "itertools":
        return getattr(iterator, method)(*state)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Gone in 3.14.
        return getattr(iterator, method)(*state)


def _bind(function: Value, owner: Value) -> Value:
    if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
        return function.__get__(owner, type(owner))
    return types.MethodType(function, owner)


def _view(mapping: Value, kind: str) -> Value:
    return getattr(kinds.container_base(type(mapping)) or type(mapping), kind)(mapping)


def _partial(function: Value, args: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
    return functools.partial(function, *args, **keywords)
