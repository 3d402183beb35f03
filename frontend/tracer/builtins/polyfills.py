"""Built-in functions that call back into the program, rewritten in Python so as to be traced."""

import collections
import copyreg
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import TypeVar

from paddlefx.frontend.tracer.builtins.models import redirect
from paddlefx.frontend.tracer.interpreter.values import NOTHING, Value

_F = TypeVar("_F", bound=Callable[..., object])


def _replaces(*originals: Value) -> Callable[[_F], _F]:
    def register(substitute: _F) -> _F:
        for original in originals:
            redirect(original, substitute)
        return substitute

    return register


@_replaces(all)
def _all(items: Value, /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@_replaces(any)
def _any(items: Value, /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def add_up(items: Value, total: Value) -> Value:
    for item in items:
        total = total + item
    return total


@_replaces(math.prod)
def _product(items: Value, /, *, start: Value = 1) -> Value:
    for item in items:
        start = start * item
    return start


@_replaces(functools.reduce)
def _reduce(function: Value, items: Value, result: Value = NOTHING, /) -> Value:
    for item in items:
        result = item if result is NOTHING else function(result, item)
    if result is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


@_replaces(itertools.accumulate)
def _accumulate(iterable: Value, func: Value = None, *, initial: Value = None) -> Iterator[Value]:
    total = NOTHING if initial is None else initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is NOTHING else (func or operator.add)(total, item)
        yield total


def extreme(beats: Value, items: list[Value], key: Value) -> Value:
    best = items[0]
    best_rank = best if key is None else key(best)
    for item in items[1:]:
        rank = item if key is None else key(item)
        if beats(rank, best_rank):
            best, best_rank = item, rank
    return best


@_replaces(sorted)
def _sorted(items: Value, /, *, key: Value = None, reverse: Value = False) -> list[Value]:
    result = list(items)
    result.sort(key=key, reverse=reverse)
    return result


@_replaces(map)
def _map(function: Value, /, *iterables: Value) -> Iterator[Value]:
    return _starmap(function, zip(*iterables, strict=False))


@_replaces(itertools.starmap)
def _starmap(function: Value, rows: Value, /) -> Iterator[Value]:
    for row in rows:
        try:
            result = function(*row)
        except StopIteration:  # It ends a C iterator, but is an error in a generator.
            return
        yield result


@_replaces(filter)
def _filter(keeps: Value, items: Value, /) -> Iterator[Value]:
    return (item for item in items if (item if keeps is None else keeps(item)))


@_replaces(itertools.pairwise)
def _pairwise(items: Value, /) -> Iterator[Value]:
    last = NOTHING
    for item in items:
        if last is not NOTHING:
            yield last, item
        last = item


@_replaces(itertools.cycle)
def _cycle(items: Value, /) -> Iterator[Value]:
    saved = []
    for item in items:
        saved.append(item)
        yield item
    while saved:
        yield from saved


def chain(iterables: Value) -> Iterator[Value]:
    for iterable in iterables:
        yield from iterable


@_replaces(itertools.chain)
def _chain(*iterables: Value) -> Iterator[Value]:
    return chain(iterables)


@_replaces(vars(itertools.chain)["from_iterable"])
def _chain_from_iterable(_: type, iterables: Value, /) -> Iterator[Value]:
    return chain(iterables)


@_replaces(vars(dict)["fromkeys"])
def _from_keys(cls: Value, keys: Value, value: Value = None, /) -> Value:
    result = cls()
    for key in keys:
        result[key] = value
    return result


@_replaces(functools.partial.__call__)
def _call_partial(self: Value, /, *args: Value, **kwargs: Value) -> Value:
    return self.func(*self.args, *args, **{**self.keywords, **kwargs})


@_replaces(operator.call)
def _call(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return function(*args, **kwargs)


@_replaces(operator.itemgetter)
def _item_getter(*keys: Value) -> Value:
    return lambda owner: owner[keys[0]] if len(keys) == 1 else tuple(owner[key] for key in keys)


@_replaces(operator.attrgetter)
def _attribute_getter(*paths: str) -> Value:
    def get(owner: Value) -> Value:
        values = tuple(functools.reduce(getattr, path.split("."), owner) for path in paths)
        return values[0] if len(paths) == 1 else values

    return get


@_replaces(operator.methodcaller)
def _method_caller(name: str, /, *args: Value, **kwargs: Value) -> Value:
    return lambda owner: getattr(owner, name)(*args, **kwargs)


@_replaces(functools.cached_property.__get__)
def _cached_property(self: Value, owner: Value, _: Value = None) -> Value:
    """Python 3.11 takes a lock here."""
    if owner is None:
        return self
    owner.__dict__[self.attrname] = value = self.func(owner)
    return value


@_replaces(vars(collections)["_count_elements"])
def _count_elements(counts: Value, items: Value, /) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1


@_replaces(object.__getstate__)
def _get_state(self: Value, /) -> Value:
    names = [
        name
        for cls in type(self).__mro__
        if "__slots__" in vars(cls)
        for name, slot in vars(cls).items()
        if type(slot) is types.MemberDescriptorType
    ]
    slots = {name: getattr(self, name) for name in names if hasattr(self, name)}
    attributes = dict(getattr(self, "__dict__", ())) or None
    return (attributes, slots) if slots else attributes


def reduce_object(self: Value) -> Value:
    """How `copy` takes apart an object of a class that is written in Python."""
    arguments = self.__getnewargs__() if hasattr(type(self), "__getnewargs__") else ()
    items = iter(self) if isinstance(self, list) else None
    pairs = iter(self.items()) if isinstance(self, dict) else None
    return vars(copyreg)["__newobj__"], (type(self), *arguments), self.__getstate__(), items, pairs


@_replaces(collections.defaultdict.__missing__)
def _fill_default(self: Value, key: Value, /) -> Value:
    if self.default_factory is None:
        raise KeyError(key)
    self[key] = value = self.default_factory()
    return value


@_replaces(object.__str__)
def _str(self: Value, /) -> str:
    return repr(self)


@_replaces(object.__format__)
def _format(self: Value, specification: str, /) -> str:
    if specification:
        raise TypeError(f"unsupported format string passed to {type(self).__name__}.__format__")
    return str(self)


@_replaces(object.__eq__)
def _equal(self: Value, other: Value, /) -> Value:
    return True if self is other else NotImplemented


@_replaces(object.__ne__)
def _not_equal(self: Value, other: Value, /) -> Value:
    equal = self.__eq__(other)
    return equal if equal is NotImplemented else not equal


@_replaces(*(vars(object)[f"__{name}__"] for name in ("lt", "le", "gt", "ge")))
def _unordered(self: Value, other: Value, /) -> Value:
    return NotImplemented


def iterate_by_index(sequence: Value, indices: Value) -> Iterator[Value]:
    for index in indices:
        try:
            item = sequence[index]
        except (IndexError, StopIteration):
            return
        yield item


def iterate_until(function: Value, sentinel: Value) -> Iterator[Value]:
    for item in _starmap(function, itertools.repeat(())):
        if _matches(item, sentinel):
            return
        yield item


def drain(iterator: Value) -> Iterator[Value]:
    while (item := next(iterator, NOTHING)) is not NOTHING:
        yield item


def _matches(item: Value, wanted: Value) -> bool:
    return item is wanted or bool(item == wanted)


def contains(items: Value, wanted: Value) -> bool:
    for item in items:  # noqa: SIM110
        if _matches(item, wanted):
            return True
    return False


def count(items: Value, wanted: Value) -> int:
    return len([item for item in items if _matches(item, wanted)])


def index(items: Value, wanted: Value, start: Value = None, stop: Value = None) -> int:
    for position in range(len(items))[start:stop]:
        if _matches(items[position], wanted):
            return position
    raise ValueError(f"the value is not in the {type(items).__name__}")


@_replaces(list.remove, collections.deque.remove)
def _remove(items: Value, wanted: Value, /) -> None:
    del items[index(items, wanted)]


def compare_sequences(compare: Value, left: Value, right: Value) -> Value:
    if compare in (operator.eq, operator.ne) and len(left) != len(right):
        return compare is operator.ne
    for ours, theirs in zip(left, right, strict=False):
        if not _matches(ours, theirs):
            return compare is operator.ne or (compare is not operator.eq and compare(ours, theirs))
    return compare(len(left), len(right))


def equal_dicts(left: Value, right: Value) -> bool:
    return len(left) == len(right) and all(
        key in right and _matches(left[key], right[key]) for key in left
    )
