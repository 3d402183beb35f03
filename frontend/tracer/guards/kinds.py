"""Sorts objects by how a trace may depend on them."""

import collections
import enum
import math
import re
import sys
import types

import numpy as np
import paddle
from paddle.base import core
from paddle.base.dygraph.math_op_patch import TensorSize
from paddle.device import Device

from paddlefx.frontend.tracer.interpreter.values import Marker, Value

SINGLETONS = frozenset({type(None), bool, type(Ellipsis), type(NotImplemented), Marker})

PLACES = (core.Place, core.CPUPlace, core.CUDAPlace, core.CUDAPinnedPlace, core.XPUPlace)

_SCALARS = frozenset(
    {int, float, complex, str, bytes, range, re.Pattern, paddle.dtype, core.VarDesc.VarType}
    | {np.finfo, np.iinfo, core.finfo, core.iinfo, core.CustomPlace, *PLACES}
    | {Device, TensorSize, type(sys.version_info)}
)

CONTAINERS: tuple[type, ...] = (
    paddle.Size,
    list,
    collections.OrderedDict,
    collections.defaultdict,
    dict,
    set,
    collections.deque,
)
"""The mutable containers that the tracer understands, subclasses before their bases."""

C_FUNCTIONS = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    np.ufunc,
    type(np.prod),
)

PYBIND_METHOD = type(vars(core.CPUPlace)["__init__"])

_LIBRARIES = frozenset({"paddle", "paddlefx", "numpy", *sys.stdlib_module_names})


class Identity(int):
    """The result of `id(owner)`, which holds only while the trace runs."""

    python_type = int
    owner: Value


def is_scalar(value: object) -> bool:
    """Whether this is an immutable value with nothing else inside it."""
    cls = type(value)
    return cls in SINGLETONS or cls in _SCALARS or issubclass(cls, (np.number, np.bool_, np.dtype))


def is_constant(value: Value) -> bool:
    cls = type(value)
    if cls is tuple or cls is frozenset:
        return all(map(is_constant, value))
    if cls is slice:
        return is_constant((value.start, value.stop, value.step))
    return is_scalar(value)


def same(value: Value, constant: Value) -> bool:
    """Whether two constants could stand for each other: 1, 1.0 and True differ, as do ±0.0."""
    cls = type(constant)
    if type(value) is not cls:
        return False
    if cls is int or cls is str:
        return bool(value == constant)
    if cls is float and value == constant:
        return math.copysign(1, value) == math.copysign(1, constant)
    if cls is tuple:
        return len(value) == len(constant) and all(map(same, value, constant))
    if cls is TensorSize:
        return bool(value.as_shape == constant.as_shape)
    if cls is np.ndarray:
        layouts = [(array.dtype, array.shape) for array in (value, constant)]
        return layouts[0] == layouts[1] and bool(value.tobytes() == constant.tobytes())
    if cls is re.Pattern or (isinstance(constant, np.generic) and constant != 0):
        return bool(value == constant)
    return repr(value) == repr(constant)


def is_library(module: object) -> bool:
    """Whether a module's name belongs to Paddle, NumPy, Python or us."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def module_of(cls: type) -> str | None:
    """A class that was made in C may lack a module, as the base of `PyLayer` does."""
    return getattr(cls, "__module__", None)


def is_library_function(function: types.FunctionType) -> bool:
    """`functools.wraps` makes `__module__` that of the wrapped function, so ask about both."""
    return is_library(function.__module__) and is_library(function.__globals__.get("__name__"))


def is_numpy(function: Value) -> bool:
    module = getattr(function, "__module__", None) or module_of(type(function))
    return isinstance(module, str) and module.partition(".")[0] == "numpy"


def is_bound_c_method(value: Value) -> bool:
    """Whether this is a C method bound to an ordinary object, such as `[].append`."""
    if type(value) not in (types.BuiltinFunctionType, types.MethodWrapperType):
        return False
    owner = value.__self__
    is_static = owner is None or isinstance(owner, types.ModuleType | type)
    return not is_static and type(owner).__name__ != "PyCapsule"


def is_definition(value: Value) -> bool:
    """Whether this lives as long as the program, so that guards may hold it and compare by `is`."""
    cls = type(value)
    if cls is types.FunctionType:
        return is_library_function(value) and "<locals>" not in value.__qualname__
    if issubclass(cls, C_FUNCTIONS):
        return not is_bound_c_method(value)
    return issubclass(cls, (type, types.ModuleType, types.CodeType, enum.Enum)) or (
        module_of(cls) == "typing" or cls in (types.UnionType, types.GenericAlias)
    )


def shape_of(sizes: list[Value]) -> paddle.Size:
    """The constructor would turn symbolic sizes into constants."""
    shape = paddle.Size()
    list.extend(shape, sizes)
    return shape


def c_allocator(cls: type) -> Value:
    """The `__new__` in C that makes the instances of a class."""
    defined = (vars(base).get("__new__") for base in cls.__mro__)
    return next(new for new in defined if isinstance(new, types.BuiltinFunctionType))


def container_base(cls: type) -> type | None:
    if issubclass(cls, CONTAINERS):
        return next(base for base in CONTAINERS if issubclass(cls, base))
    return None
