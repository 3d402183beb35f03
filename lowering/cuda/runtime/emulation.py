"""Stands in for what Triton's interpreter lacks or does otherwise than a card: libdevice, bfloat16,
TF32's lost bits, and reductions at the speed of NumPy.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from paddlefx.lowering.cuda.templates.arithmetic import LIBRARY
from paddlefx.lowering.linalg.functions import NUMPY_FUNCTIONS
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ir.weights import Array


def tensor_of(array: Array, dtype: Any, is_scalar: bool = False) -> Any:
    """The interpreter holds a scalar as an array of one element."""
    handle = interpreter.TensorHandle(np.ascontiguousarray(array), dtype)
    return tl.tensor(handle, dtype if is_scalar else tl.block_type(dtype, list(array.shape)))


def _numbers(x: Any) -> Array:
    data: Array = x.handle.data
    return data.view(DType.BFLOAT16.numpy).astype(np.float32) if x.dtype.is_bf16() else data


def cast(x: Any, dtype: Any, bitcast: bool = False) -> Any:
    x = interpreter.interpreter_semantic.to_tensor(x)
    if bitcast or not (dtype.is_bf16() or x.dtype.is_bf16()):
        return tl.cast(x, dtype, bitcast=bitcast)
    if dtype.is_bf16():
        bits = _numbers(x).astype(DType.BFLOAT16.numpy).view(np.uint16)
        return tensor_of(bits, dtype, not x.shape)
    return tl.cast(tensor_of(_numbers(x), tl.float32, not x.shape), dtype)


def dot(left: Any, right: Any, total: Any, input_precision: str, out_dtype: Any) -> Any:
    assert left.dtype == right.dtype and total.dtype == out_dtype
    operands = [_numbers(x).astype(total.handle.data.dtype, copy=False) for x in (left, right)]
    if input_precision == "tf32":
        operands = [(x.view(np.int32) & -0x2000).view(np.float32) for x in operands]
    return tensor_of(total.handle.data + operands[0] @ operands[1], total.dtype)


def _combined(combine: Any, left: Array, right: Array, dtype: Any) -> Array:
    result: Array = combine.fn(tensor_of(left, dtype), tensor_of(right, dtype)).handle.data
    return result


def reduce(x: Any, axis: int, combine: Any, keep_dims: bool = False) -> Any:
    data = x.handle.data
    while data.shape[axis] > 1:
        first, second = np.split(data, 2, axis)
        data = _combined(combine, first, second, x.dtype)
    is_scalar = data.ndim == 1 and not keep_dims
    return tensor_of(data if keep_dims or is_scalar else data.squeeze(axis), x.dtype, is_scalar)


def associative_scan(x: Any, axis: int, combine: Any) -> Any:
    assert axis == 1
    data, step = np.array(x.handle.data), 1
    while step < data.shape[1]:
        later = _combined(combine, data, np.roll(data, step, 1), x.dtype)
        data[:, step:] = later[:, step:]
        step *= 2
    return tensor_of(data, x.dtype)


def _range(count: Any) -> range:
    """Triton 3.6 cannot take a tensor for an integer under NumPy 2.4."""
    return range(count if isinstance(count, int) else count.handle.data.item())


def _elementwise(function: Callable[..., Array]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        arrays = list(map(_numbers, operands))
        result = np.asarray(function(*arrays)).astype(arrays[0].dtype)
        return tensor_of(result, operands[0].dtype, not any(x.shape for x in operands))

    return call


@contextmanager
def like_a_card() -> Iterator[None]:
    """Integers wrap round, nothing warns, and a comparison of scalars gives a truth value."""
    builder = interpreter.interpreter_builder
    options, binary_op = builder.options, builder.binary_op

    def typed_op(*arguments: object) -> Any:
        result = binary_op(*arguments)
        result.dtype = tl.int1 if result.data.dtype == bool else result.dtype
        return result

    builder.options, builder.binary_op = replace(options, sanitize_overflow=False), typed_op
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        builder.options, builder.binary_op = options, binary_op


_BY_SHORT_NAME = {name.partition(".")[2]: function for name, function in NUMPY_FUNCTIONS.items()}

NAMES = {
    "jit": interpreter.InterpretedFunction,
    "tl": tl,
    "range": _range,
    "libdevice": SimpleNamespace(
        **{name: _elementwise(_BY_SHORT_NAME[op]) for op, name in LIBRARY.items()}
    ),
    **{function.__name__: function for function in (cast, dot, reduce, associative_scan)},
}
