"""Iterators. The trace uses C's own, over containers that it made or shadowed."""

import itertools
import operator
import types
from collections.abc import Callable

import numpy as np

from paddlefx.frontend.tracer.builtins import polyfills
from paddlefx.frontend.tracer.builtins.classes import class_of, special
from paddlefx.frontend.tracer.builtins.models import model
from paddlefx.frontend.tracer.guards.lookahead import SIMPLE_ITERATORS, VIEWS, next_item
from paddlefx.frontend.tracer.interpreter import primitives
from paddlefx.frontend.tracer.interpreter.generators import Generator
from paddlefx.frontend.tracer.interpreter.values import ABSENT, NULL, Raised, Value
from paddlefx.frontend.tracer.tensors import GraphBreak, TracedTensor
from paddlefx.frontend.tracer.trace import Trace

VIEW_TYPES = frozenset(map(type, VIEWS))

_NO_DEFAULT = object()
_SHARED = "an item is taken from an iterator that other threads may share"

_WRAPPERS = (zip, itertools.zip_longest, itertools.product)
_WRAPPERS_OF_ONE = (enumerate, itertools.islice, itertools.combinations, itertools.permutations)

ITERATOR_TYPES: frozenset[Value] = frozenset(
    SIMPLE_ITERATORS
    | {type(iter(set())), itertools.count, itertools.repeat, *_WRAPPERS, *_WRAPPERS_OF_ONE}
)


@model(iter)
def _iter(trace: Trace, iterable: Value, sentinel: Value = NULL) -> Value:
    if sentinel is not NULL:
        return trace.call(polyfills.iterate_until, iterable, sentinel)
    cls = type(iterable)
    if cls in (Generator, types.GeneratorType) or cls in ITERATOR_TYPES:
        return iterable
    if cls is np.ndarray:
        return iter(trace.native(list, trace.plain(iterable)))
    if (method := special(trace, iterable, "__iter__")) is not ABSENT:
        return trace.begin(method, (), {})
    if isinstance(iterable, TracedTensor):
        rows = trace.call(range, trace.call(len, iterable))
        return trace.call(polyfills.iterate_by_index, iterable, rows)
    if special(trace, iterable, "__getitem__") is ABSENT:
        raise Raised(TypeError(f"'{class_of(iterable).__name__}' object is not iterable"))
    return trace.call(polyfills.iterate_by_index, iterable, itertools.count())


@model(primitives.loop_over)
def _loop_over(trace: Trace, iterable: Value) -> Value:
    if _may_be_shared(trace, iterable):
        return trace.begin(primitives.SharedIterator, (iterable,), {})
    return _iter(trace, iterable)


def _may_be_shared(trace: Trace, iterator: Value) -> bool:
    """Guards read ahead in an iterator from outside, which other threads must then leave alone."""
    is_external = type(iterator) in ITERATOR_TYPES and not _is_native(trace, iterator)
    return is_external and trace.heap.history.may_break


@model(primitives.SharedIterator.__next__, settles=False)
def _next_shared(trace: Trace, _: Value) -> Value:
    raise GraphBreak(_SHARED)


@model(reversed)
def _reversed(trace: Trace, sequence: Value) -> Value:
    if (method := special(trace, sequence, "__reversed__")) is not ABSENT:
        return trace.begin(method, (), {})
    if type(sequence) in (tuple, str):
        return reversed(sequence)
    length = operator.index(trace.plain(trace.call(len, sequence)))
    return trace.call(polyfills.iterate_by_index, sequence, reversed(range(length)))


def _is_native(trace: Trace, iterator: Value) -> bool:
    """Whether C code may advance this iterator."""
    cls = type(iterator)
    return cls is Generator or (cls in ITERATOR_TYPES and not trace.heap.find(iterator))


_FROM_OUTSIDE = (
    "an iterator that was made before this graph is advanced",
    "loop over a list, or remove the earlier break",
)


@model(next, settles=False)
def _next(trace: Trace, iterator: Value, default: Value = _NO_DEFAULT, /) -> Value:
    iterator = trace.heap.settle(iterator)
    try:
        if _is_native(trace, iterator):
            return trace.native(next, iterator)
        if type(iterator) in ITERATOR_TYPES or type(iterator) is types.GeneratorType:
            is_explicit = default is not NULL and not trace.in_library  # Loops pass NULL.
            if is_explicit and trace.heap.history.may_break:
                raise GraphBreak(_SHARED)
            return _next_from_outside(trace, iterator)
        if (method := special(trace, iterator, "__next__")) is ABSENT:
            raise Raised(TypeError(f"'{class_of(iterator).__name__}' object is not an iterator"))
        return trace.call(method)
    except Raised as raised:
        if default is _NO_DEFAULT or not isinstance(raised.exception, StopIteration):
            raise
        return default


def _next_from_outside(trace: Trace, iterator: Value) -> Value:
    try:
        item = next_item(trace.heap, trace.heap.objects[id(iterator)])
    except (LookupError, ValueError, RuntimeError):  # The last two are the iterator's own.
        raise GraphBreak(*_FROM_OUTSIDE) from None
    if item is ABSENT:
        raise Raised(StopIteration())
    return item


model(*(cls.__next__ for cls in (*ITERATOR_TYPES, types.GeneratorType)))(_next)
model(*(cls.__iter__ for cls in (*ITERATOR_TYPES, types.GeneratorType)))(_iter)


def native_iterator(trace: Trace, iterable: Value) -> Value:
    iterator = trace.heap.settle(trace.call(iter, iterable))
    if _may_be_shared(trace, iterator):
        raise GraphBreak(_SHARED)
    return iterator if _is_native(trace, iterator) else trace.call(polyfills.drain, iterator)


def collect(trace: Trace, iterable: Value) -> list[Value]:
    """Return what iterating gives. The items may be lazy."""
    iterable = trace.heap.settle(iterable)
    if type(iterable) in (tuple, list):
        return list(trace.heap.contents(iterable))
    items: list[Value] = trace.native(list, native_iterator(trace, iterable))
    return items


@model(primitives.unpack)
def _unpack(trace: Trace, iterable: Value, count: int) -> Value:
    if type(iterable) in (tuple, list):
        return trace.native(primitives.unpack, trace.heap.contents(iterable), count)
    return trace.enter(primitives.unpack, (iterable, count), {})


def _wrapper(cls: Callable[..., Value], iterables: int | None) -> None:
    @model(cls)
    def wrap(trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
        iterators = [native_iterator(trace, iterable) for iterable in args[:iterables]]
        options = [trace.plain(option) for option in args[len(iterators) :]]
        if "iterable" in kwargs:
            kwargs["iterable"] = native_iterator(trace, kwargs["iterable"])
        named = {name: trace.heap.settle(value) for name, value in kwargs.items()}
        return trace.native(cls, *iterators, *options, **named)


for _cls in _WRAPPERS:
    _wrapper(_cls, None)
for _cls_of_one in _WRAPPERS_OF_ONE:
    _wrapper(_cls_of_one, 1)
_wrapper(itertools.count, 0)


@model(itertools.repeat, settles=False)
def _repeat(trace: Trace, item: Value, *times: Value) -> Value:
    return trace.native(itertools.repeat, item, *map(trace.plain, times))


def _own(generator: Value) -> Generator:
    if not isinstance(generator, Generator):
        raise GraphBreak(*_FROM_OUTSIDE)
    return generator


@model(types.GeneratorType.send)
def _send(trace: Trace, generator: Value, value: Value) -> Value:
    return _own(generator).send(value)


@model(types.GeneratorType.throw)
def _throw(trace: Trace, generator: Value, kind: Value, value: Value = None, *_: Value) -> Value:
    thrown = kind if value is None else value
    exception = trace.inspect(trace.call(primitives.make_exception, thrown))
    return _own(generator).throw(exception)


@model(types.GeneratorType.close)
def _close(trace: Trace, generator: Value) -> None:
    _own(generator).close()
