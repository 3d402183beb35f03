"""Tensor's arithmetic operators, with Paddle's rules for Python numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from paddlefx.frontend.tracer.tensors.breaks import GraphBreak
from paddlefx.frontend.tracer.tensors.kernels import call_kernel
from paddlefx.frontend.tracer.tensors.numbers import (
    Symbolic,
    SymbolicFloat,
    SymbolicInt,
    specialize,
    type_of,
)
from paddlefx.frontend.tracer.tensors.tape import Tape
from paddlefx.frontend.tracer.tensors.traced import TracedTensor
from paddlefx.paddle_dialect import DType, ops

_NUMPY_INTEGERS = (np.int16, np.int32, np.int64)
_WIDE = (DType.FLOAT32, DType.FLOAT64, DType.INT32, DType.INT64)

# The factor and the offset with which `scale` applies an operator to a number.
_AS_SCALE: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "add": lambda number: (1.0, number),
    "radd": lambda number: (1.0, number),
    "sub": lambda number: (1.0, -number),
    "rsub": lambda number: (-1.0, number),
    "mul": lambda number: (number, 0.0),
    "rmul": lambda number: (number, 0.0),
}
_KERNELS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "elementwise_pow",
    "matmul": "matmul",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less_than",
    "le": "less_equal",
    "gt": "greater_than",
    "ge": "greater_equal",
}
OPERATORS = (*_KERNELS, *(f"r{name}" for name in _KERNELS), *_COMPARISONS)


def call_operator(name: str, tape: Tape, x: TracedTensor, other: Any) -> Any:
    if other is None and name in ("eq", "ne"):
        return name == "ne"
    if _is_number(other) and "matmul" not in name:
        x = _cast(tape, x, _dtype_beside(name, x.dtype, type_of(other)))
        if (result := _with_number(tape, name, x, other)) is not None:
            return result
    if isinstance(other, complex):
        x = _cast(tape, x, DType.of_numpy(_complex_beside(x.dtype)))
        other = np.array(other, x.dtype.numpy if name.endswith(("add", "sub")) else np.complex64)
    y = _as_tensor(tape, name, x, other)
    if "matmul" in name and not x.dtype.is_complex and not y.dtype.is_complex:
        y = _cast(tape, y, x.dtype)
    is_reflected = name not in _KERNELS and name not in _COMPARISONS
    kernel = (_KERNELS | _COMPARISONS)[name[is_reflected:]]
    operands = (y, x) if is_reflected and kernel not in ("add", "multiply") else (x, y)
    result = call_kernel(tape, kernel, *operands, *([False, False] if kernel == "matmul" else []))
    if isinstance(other, Symbolic) and _is_number(other) and name in ("mul", "rmul"):
        return call_kernel(tape, "scale", result, 1.0, 0.0, True)  # It has no negative zero.
    return result


def _is_number(value: object) -> bool:
    """The numbers that may change a tensor's dtype. Others, True among them, take that dtype."""
    kind = type_of(value)
    return kind is not bool and issubclass(kind, (int, float, *_NUMPY_INTEGERS))


def _dtype_beside(name: str, dtype: DType, number: type) -> DType:
    if dtype.is_float or dtype.is_complex:
        return dtype
    if issubclass(number, float) or "truediv" in name:
        return DType.FLOAT32
    return DType.INT64 if dtype is DType.BOOL and issubclass(number, int) else dtype


def _complex_beside(dtype: DType) -> type:
    return np.complex128 if dtype in (DType.FLOAT64, DType.COMPLEX128) else np.complex64


def _cast(tape: Tape, x: TracedTensor, dtype: DType) -> TracedTensor:
    result: TracedTensor = x if x.dtype is dtype else call_kernel(tape, "cast", x, dtype)
    return result


def _with_number(tape: Tape, name: str, x: TracedTensor, number: Any) -> Any:
    """The operators that have a kernel for a number. They pass it as a double."""
    if isinstance(number, Symbolic) and x.dtype in _WIDE and name != "pow":
        is_scale = isinstance(number, SymbolicInt) and name in _AS_SCALE
        return call_kernel(tape, "scale", x, *_AS_SCALE[name](number), True) if is_scale else None
    if name == "pow":
        return call_kernel(tape, "pow", x, float(specialize(number)))
    if name in _AS_SCALE:
        return call_kernel(tape, "scale", x, *_AS_SCALE[name](float(specialize(number))), True)
    if name == "truediv":
        precise = np.float64 if x.dtype in (DType.FLOAT64, DType.COMPLEX128) else np.float32
        with np.errstate(all="ignore"):
            inverse = float(precise(1) / precise(specialize(number)))
        return call_kernel(tape, "scale", x, inverse, -0.0, True)  # keeps the sign of zero
    return None


def _as_tensor(tape: Tape, name: str, x: TracedTensor, other: Any) -> TracedTensor:
    if isinstance(other, TracedTensor):
        return other
    if type_of(other) is np.ndarray:
        return tape.fresh(tape.constant(specialize(other)), x.place)
    if "matmul" in name or not issubclass(type_of(other), int | float | np.integer | np.floating):
        raise GraphBreak(f"a tensor is combined with a {type_of(other).__name__}")
    if isinstance(other, SymbolicFloat):
        value = other.emit(x.dtype)
    else:
        value = ops.full((), tape.operands(other), x.dtype)
    # For these two, Paddle makes a vector, which a tensor of rank 0 broadcasts to.
    is_vector = x.ndim == 0 and name in ("floordiv", "rfloordiv", "pow")
    return tape.fresh(ops.reshape(value, (1,)) if is_vector else value, x.place)
