"""Functions under `functools.lru_cache`. Guards read the cache, and never run the function.

A miss runs for real, at its place in the program. From then on the result is an external value.
"""

import functools
import gc

from paddlefx.frontend.tracer.builtins.models import model
from paddlefx.frontend.tracer.builtins.stdlib import ask, constant_call
from paddlefx.frontend.tracer.guards import kinds
from paddlefx.frontend.tracer.guards.checks import describe
from paddlefx.frontend.tracer.guards.heap import Deferred
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Arguments, Keywords, Value
from paddlefx.frontend.tracer.tensors import GraphBreak
from paddlefx.frontend.tracer.trace import Trace

_CALL = type(functools.lru_cache(len)).__call__


class CacheMiss(GraphBreak):
    """A cached function must run, this once."""


@model(_CALL)
def _call_cached(trace: Trace, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    heap = trace.heap
    # A library's functions have no effects, and a standalone graph has no later calls.
    if heap.standalone or kinds.is_library(getattr(function, "__module__", None)):
        return ask(trace, _CALL, function, *args, **kwargs)
    constants, options = constant_call(trace, _CALL, function, args, kwargs)
    key, name = _key(function, constants, options), describe(function)
    if (result := _cached_result(function, key)) is ABSENT:
        raise CacheMiss(f"{name}() has no result for these arguments yet", "later calls will")
    path = heap.guards.unique(f"the result of {name}()")
    source = heap.guards.call(_cached_result, path, *map(heap.guards.constant, (function, key)))
    heap.guards.refuse_if(f"{heap.guards.variable(source)} is ABSENT")
    # The hit counts, and keeps the entry from being the next to go.
    trace.deferred.append(Deferred(functools.partial(function, *constants, **options), ()))
    return heap.read(result, source)


def _parts(function: Value) -> tuple[list[Value], dict[Value, Value], Value]:
    """The entries of a bounded cache, the table, and the mark that precedes keywords in a key.

    Only the garbage collector is shown them.
    """
    held = gc.get_referents(function)
    at = len(held) - 1
    while held[at] is not function.__wrapped__:
        at -= 1
    return held[1 : at - 1], held[at - 1], held[at + 1]


def _key(function: Value, args: Arguments, kwargs: Keywords) -> Value:
    is_typed = function.cache_parameters()["typed"]
    key = (*args, *([_parts(function)[2], *sum(kwargs.items(), ())] if kwargs else []))
    if is_typed:
        return (*key, *map(type, (*args, *kwargs.values())))
    return key[0] if len(key) == 1 and type(key[0]) in (int, str) else key


def _cached_result(function: Value, key: Value) -> Value:
    entries, table, _ = _parts(function)
    if not entries or key not in table:
        return table.get(key, ABSENT)
    step = len(entries) // len(table)
    return entries[entries[::step].index(key) * step + 1]
