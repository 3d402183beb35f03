"""NumPy arrays from outside a trace, whose contents either are constants or flow into the graph.

A dynamic array is one that the caller passes, or that has been seen to change. The guards redo the
NumPy calls on it, and make it a tensor, on each call.
"""

import numpy as np
import paddle

from paddlefx.frontend.tracer.guards import kinds
from paddlefx.frontend.tracer.guards.heap import DynamicScalar, ExternalObject, SymbolicHeap
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Arguments, Keywords, Value
from paddlefx.frontend.tracer.tensors import GraphBreak
from paddlefx.paddle_dialect.support.interrupts import tolerating

METADATA = frozenset({"dtype", "itemsize", "nbytes", "ndim", "shape", "size"})
VIEWS = frozenset({"T", "imag", "real"})


def constant_array(heap: SymbolicHeap, array: Value) -> Value:
    """Return an array that C code may read in place of this one, and guard on its contents."""
    external = heap.find(array)
    if external is None:
        return array
    if external.shadow is None:
        path = external.source.path
        if heap.history.varies(path, copy := array.copy()):
            advice = "compute this with Paddle's ops"
            raise GraphBreak(f"the NumPy array {path} changes between calls", advice)
        heap.guards.require_value(external.source, copy)
        external.shadow = _read_only(copy)
    return external.shadow


def dynamic_array(heap: SymbolicHeap, value: Value) -> ExternalObject | None:
    external = heap.find(value) if type(value) is np.ndarray else None
    if external is None or external.shadow is not None or value.dtype.kind not in "biufc":
        return None
    source = external.source
    return (
        external if heap.history.is_dynamic_array(source.path, value, source.is_argument) else None
    )


def as_input(heap: SymbolicHeap, value: Value) -> Value:
    """A dynamic array becomes an input of the graph. Any other value stays as it is."""
    if type(value) is tuple:
        return tuple(as_input(heap, heap.force(item)) for item in value)
    if external := dynamic_array(heap, value):
        with tolerating(Exception):  # Paddle lacks some of NumPy's dtypes.
            tensor = paddle.to_tensor(value)
            source = heap.guards.call(paddle.to_tensor, external.source.path, external.source)
            return heap.read_input(tensor, source, may_be_dynamic=True)
    return value


def derive_array(heap: SymbolicHeap, function: Value, args: Arguments, kwargs: Keywords) -> Value:
    """Apply a pure function to dynamic arrays and constants. ABSENT unless that gives an array."""
    if not any(dynamic_array(heap, value) for value in args):
        return ABSENT
    named = {name: heap.settle(value) for name, value in kwargs.items()}
    if not all(map(_is_fixed, named.values())):
        return ABSENT
    guards, reals, sources = heap.guards, [], []
    for value in args:
        if type(value) is tuple:
            value = tuple(map(heap.settle, value))
        external = heap.find(value) if type(value) is np.ndarray else None
        if external and not value.dtype.hasobject:
            real, source = _read_only(value), external.source
        elif type(value) is DynamicScalar:
            real, source = value.real, value.source
        elif _is_fixed(value):
            real, source = value, guards.pinned(value, "a constant")
        else:
            return ABSENT
        reals.append(real)
        sources.append(source)
    result = None
    with tolerating(Exception), np.errstate(all="ignore"):
        result = function(*reals, **named)
    if type(result) is not np.ndarray:
        return ABSENT
    path = guards.unique(f"{function.__name__}({sources[0].path})")
    call = guards.call(_call, path, guards.constant(function), guards.constant(named), *sources)
    call.is_argument = True
    return heap.read(result, call)


def _is_fixed(value: Value) -> bool:
    return kinds.is_constant(value) or isinstance(value, type)


def _call(function: Value, kwargs: Keywords, *args: Value) -> Value:
    return function(*args, **kwargs)


def _read_only(array: Value) -> Value:
    view = array.view()
    view.flags.writeable = False
    return view
