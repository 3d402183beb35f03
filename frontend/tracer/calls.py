"""Calls of classes, of callable objects, and of C functions without a rule of their own."""

import abc
import collections
import functools
import numbers
import operator
import re
import sys
import types

import numpy as np
import paddle
from paddle.base import core
from paddle.device import Device

from paddlefx.frontend.tensors import GraphBreak, Symbolic, TracedTensor, keeps_symbolic, specialize

from . import kinds, polyfills
from .attributes import get_attribute, get_without_fallback, store_attribute
from .classes import call_by_name, class_of, find_in_class, special
from .containers import CONTAINER_TYPES, call_method
from .iteration import collect
from .models import model
from .operators import derive, truth
from .trace import Trace
from .values import ABSENT, NULL, Arguments, Keywords, Raised, Value

_PURE_MODULES = frozenset({"math", "cmath", "_operator", "_struct", "unicodedata"})
_PURE_FUNCTIONS = (ascii, bin, chr, hex, oct, ord, sys.intern, sys.getfilesystemencoding)
_PURE_CLASSES = (int, float, complex, str, bytes, range, np.generic, np.dtype, np.ndarray)
_PURE_CONSTRUCTORS = (
    np.generic,
    np.dtype,
    np.finfo,
    np.iinfo,
    core.finfo,
    core.iinfo,
    bytes,
    Device,
    *kinds.PLACES,
)
_IMPURE_NUMPY = re.compile(r"save|load|from(file|regex)|genfrom|set|memmap|empty|tofile|dump")
_PADDLE_QUERY = re.compile(
    r"_?(is|get|has|support)_|convert_\w*dtype|vartype|[fi]info|size_of_dtype"
)
_CONSTRUCTIBLE = (object, types.SimpleNamespace, functools.partial, *kinds.CONTAINERS)


def call_other(trace: Trace, callee: Value, args: Arguments, kwargs: Keywords) -> Value:
    if isinstance(callee, type):
        return _call_class(trace, callee, args, kwargs)
    if kinds.is_bound_c_method(callee):  # The result of a native call.
        method = get_attribute(trace, callee.__self__, callee.__name__)
        return trace.begin(method, args, kwargs)
    if isinstance(callee, (*kinds.C_FUNCTIONS, types.FunctionType)):
        return _call_c(trace, callee, args, kwargs)
    method = special(trace, callee, "__call__")
    if method is ABSENT:
        raise Raised(TypeError(f"'{class_of(callee).__name__}' object is not callable"))
    return trace.begin(method, args, kwargs)


def _call_c(trace: Trace, callee: Value, args: Arguments, kwargs: Keywords) -> Value:
    name, owner = callee.__name__, getattr(callee, "__objclass__", None)
    if name == "__new__":
        return _allocate(trace, callee.__self__, [*map(trace.heap.settle, args)], kwargs)
    if owner and name in ("__setattr__", "__delattr__"):
        return store_attribute(trace, *args)
    if owner and name == "__getattribute__":
        return get_without_fallback(trace, *map(trace.heap.settle, args))
    if owner in CONTAINER_TYPES:
        return call_method(trace, callee, args, kwargs)
    if owner and issubclass(owner, BaseException | types.SimpleNamespace):
        return _call_on_own(trace, callee, args, kwargs)
    if _is_pure(trace, callee, owner, args):
        return call_pure(trace, callee, args, kwargs)
    module = getattr(callee, "__module__", None) or ""
    if module.startswith("paddle.") and _PADDLE_QUERY.match(name) and not kwargs:
        constants = [trace.heap.settle(operand) for operand in args]
        if all(map(kinds.is_constant, constants)):
            return trace.heap.query(callee, *constants)
    described = getattr(callee, "__qualname__", name).removeprefix("PyCapsule.")
    raise GraphBreak(
        f"{described}() is C code that may have effects", "call it outside the compiled function"
    )


def _is_pure(trace: Trace, callee: Value, owner: type | None, args: Arguments) -> bool:
    if keeps_symbolic(callee):
        return True
    if kinds.is_numpy(callee) or owner is np.ndarray:
        module = getattr(callee, "__module__", None) or ""
        return "random" not in module and not _IMPURE_NUMPY.match(callee.__name__)
    if owner is not None and (issubclass(owner, _PURE_CLASSES) or owner in (re.Pattern, re.Match)):
        return True
    if getattr(callee, "__module__", None) in _PURE_MODULES or callee in _PURE_FUNCTIONS:
        return True
    # The methods of dtypes, places and enumerations, most of which do not say whose they are.
    receiver = trace.heap.settle(args[0]) if args else ABSENT
    is_value = kinds.is_scalar(receiver) or kinds.is_definition(receiver)
    found = getattr(type(receiver), callee.__name__, None)
    is_python = isinstance(receiver, types.FunctionType | types.ModuleType)
    return is_value and not is_python and getattr(found, "__func__", found) is callee


def call_pure(trace: Trace, callee: Value, args: Arguments, kwargs: Keywords) -> Value:
    """Run a function whose result depends on its arguments alone."""
    if not kwargs:
        derived = derive(trace, callee, [*map(trace.heap.force, args)])
        if derived is not ABSENT:
            return derived
    operands = [_readable(trace, callee, operand) for operand in args]
    options = {name: trace.plain(value) for name, value in kwargs.items()}
    if keeps_symbolic(callee) and _holds_symbol(operands):
        return trace.record(callee, operands, options)
    try:
        return trace.native(callee, *map(specialize, operands), **options)
    except Raised as raised:
        if "read-only" in str(raised.exception):
            raise GraphBreak("a NumPy array from outside is written to") from None
        raise


def _readable(trace: Trace, callee: Value, operand: Value) -> Value:
    operand = trace.heap.settle(operand)
    if isinstance(operand, TracedTensor) and getattr(callee, "__module__", None) == "math":
        return trace.call(float, operand)
    is_own_match = type(operand) is re.Match and not trace.heap.find(operand)
    return operand if is_own_match else trace.plain(operand)


def _holds_symbol(values: Value) -> bool:
    if isinstance(values, list | tuple):
        return any(map(_holds_symbol, values))
    return isinstance(values, Symbolic)


def _call_on_own(trace: Trace, method: Value, args: Arguments, kwargs: Keywords) -> Value:
    """Call a C method of an exception or a namespace that the trace made."""
    owner, *operands = map(trace.heap.settle, args)
    if trace.heap.find(owner):
        raise GraphBreak(f"{method.__qualname__}() is called on an object from outside")
    if method.__name__ not in ("__init__", "with_traceback", "add_note"):
        if not isinstance(owner, BaseException):
            raise GraphBreak(f"{method.__qualname__}() cannot be traced")
        owner.args = trace.plain(owner.args)
    return trace.native(method, owner, *operands, **kwargs)


def _call_class(trace: Trace, cls: type, args: Arguments, kwargs: Keywords) -> Value:
    if issubclass(cls, _PURE_CONSTRUCTORS) and kinds.is_library(cls.__module__):
        return call_pure(trace, cls, args, kwargs)
    return trace.begin(find_in_class(trace, type(cls), "__call__"), (cls, *args), kwargs)


@model(type.__call__, settles=False)
def _instantiate(trace: Trace, cls: type, /, *args: Value, **kwargs: Value) -> Value:
    cls = trace.heap.settle(cls)
    if find_in_class(trace, cls, "__del__") is not ABSENT:
        raise GraphBreak(f"a {cls.__name__}, which has a finalizer, is made")
    new = get_attribute(trace, cls, "__new__")
    instance = trace.heap.force(trace.call(new, cls, *args, **kwargs))
    if issubclass(class_of(instance), cls):
        initialize = special(trace, instance, "__init__")
        if initialize.__func__ is not object.__init__:
            trace.call(initialize, *args, **kwargs)
        elif new is object.__new__ and (args or kwargs):
            raise Raised(TypeError(f"{cls.__name__}() takes no arguments"))
    return instance


def _allocate(trace: Trace, base: Value, args: Arguments, kwargs: Keywords) -> Value:
    """The `__new__` of a C class."""
    cls, *operands = args
    if base is tuple or base is frozenset:
        items = collect(trace, operands[0]) if operands else []
        return base.__new__(cls, items if base is tuple else map(trace.heap.key, items))
    if issubclass(base, BaseException) or base is functools.partial:
        return trace.native(base.__new__, cls, *operands, **kwargs)
    if base in _CONSTRUCTIBLE:
        return trace.native(base.__new__, cls)
    raise GraphBreak(f"a {cls.__name__} is made by C code", "make it outside the compiled function")


@model(object.__reduce_ex__)
def _reduce(trace: Trace, value: Value, _protocol: int) -> Value:
    cls = class_of(value)
    if find_in_class(trace, cls, "__reduce__") is not object.__reduce__:
        return trace.begin(special(trace, value, "__reduce__"), (), {})
    if kinds.c_allocator(cls).__self__ not in (object, tuple, list, dict) or hasattr(
        cls, "__getnewargs_ex__"
    ):
        raise GraphBreak(f"a {cls.__name__} is copied")
    return trace.begin(polyfills.reduce_object, (value,), {})


@model(object.__init__, settles=False)
def _do_nothing(trace: Trace, *_: Value) -> None:
    return None


@model(tuple)
def _tuple(trace: Trace, items: Value = ()) -> Value:
    return items if type(items) is tuple else tuple(collect(trace, items))


@model(list)
def _list(trace: Trace, items: Value = ()) -> Value:
    return collect(trace, items)


@model(paddle.Size)
def _size(trace: Trace, sizes: Value = ()) -> Value:
    return kinds.shape_of(trace.plain(collect(trace, sizes)))


def _declare_holder(cls: Value) -> None:
    """These only keep their arguments, so they may be given anything."""
    model(cls)(lambda trace, *args: trace.native(cls, *args))


_declare_holder(slice)
_declare_holder(types.MethodType)


@model(types.MappingProxyType)
def _proxy(trace: Trace, mapping: Value) -> Value:
    if type(mapping) not in (dict, collections.OrderedDict):
        raise GraphBreak(f"a proxy of a {type(mapping).__name__} is made")
    return types.MappingProxyType(trace.heap.contents(mapping))


@model(super)
def _super(trace: Trace, cls: type, receiver: Value) -> Value:
    if isinstance(receiver, TracedTensor):
        raise GraphBreak("super() is used on a tensor")
    return trace.native(super, cls, receiver)


@model(type, settles=False)
def _type(trace: Trace, value: Value, *definition: Value) -> type:
    if definition:
        raise GraphBreak("a class is defined", "define it outside the compiled function")
    return class_of(trace.heap.force(value))


def _alternatives(trace: Trace, classes: Value) -> list[Value]:
    classes = trace.heap.settle(classes)
    if isinstance(classes, tuple):
        return [cls for nested in classes for cls in _alternatives(trace, nested)]
    return list(classes.__args__) if isinstance(classes, types.UnionType) else [classes]


def _passes(trace: Trace, check: str, subject: Value, cls: type, classes: Value) -> bool:
    for candidate in _alternatives(trace, classes):
        if candidate is cls:
            return True
        custom = find_in_class(trace, type(candidate), check)
        is_standard = custom is vars(abc.ABCMeta)[check] or type(candidate).__module__ == "typing"
        if not isinstance(custom, kinds.C_FUNCTIONS) and not is_standard:
            if truth(trace, trace.call(special(trace, candidate, check), subject)):
                return True
        elif trace.native(issubclass, cls, candidate):
            return True
    return False


@model(isinstance, settles=False)
def _is_instance(trace: Trace, value: Value, classes: Value) -> bool:
    value = trace.heap.force(value)
    return _passes(trace, "__instancecheck__", value, class_of(value), classes)


@model(issubclass)
def _is_subclass(trace: Trace, cls: type, classes: Value) -> bool:
    return _passes(trace, "__subclasscheck__", cls, cls, classes)


@model(np.isscalar)
def _is_scalar(trace: Trace, value: Value) -> bool:
    return issubclass(class_of(value), (np.generic, numbers.Number, str, bytes))


@model(callable)
def _callable(trace: Trace, value: Value) -> bool:
    return find_in_class(trace, class_of(value), "__call__") is not ABSENT


@model(types.FunctionType.__call__, types.MethodType.__call__, settles=False)
def _call_function(trace: Trace, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return trace.begin(function, args, kwargs)


@model(call_by_name)
def _call_symbolic(trace: Trace, name: str, number: Symbolic, *args: Value) -> Value:
    return trace.native(getattr(number, name), *map(trace.plain, args))


@model(str.join)
def _join(trace: Trace, separator: str, pieces: Value) -> Value:
    return trace.native(str.join, separator, trace.plain(collect(trace, pieces)))


@model(sum)
def _sum(trace: Trace, items: Value, /, start: Value = 0) -> Value:
    values = [trace.heap.force(item) for item in collect(trace, items)]
    if all(map(kinds.is_scalar, [start, *values])):
        return trace.native(sum, values, start)  # Since 3.12 it rounds better than a loop does.
    return trace.begin(polyfills.add_up, (values, start), {})


def _declare_extreme(function: Value, beats: Value) -> None:
    @model(function, settles=False)
    def extreme(trace: Trace, *args: Value, key: Value = None, default: Value = NULL) -> Value:
        items = [*map(trace.heap.force, collect(trace, args[0]) if len(args) == 1 else args)]
        if not items:
            return trace.native(function, items) if default is NULL else default
        if len(items) > 1 and trace.heap.settle(key) is None:
            if (derived := derive(trace, function, items)) is not ABSENT:
                return derived
            items = [*map(trace.heap.settle, items)]
            if _holds_symbol(items) and all(class_of(item) is int for item in items):
                return trace.record(function, items, {})
        return trace.begin(polyfills.extreme, (beats, items, key), {})


_declare_extreme(min, operator.lt)
_declare_extreme(max, operator.gt)
