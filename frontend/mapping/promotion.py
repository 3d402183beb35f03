"""The casts that Paddle makes when a kernel's two operands differ in dtype."""

import numpy as np

from paddlefx.paddle_dialect import DType, Tensor
from paddlefx.paddle_dialect.ops.composing import converted
from paddlefx.paddle_dialect.support.errors import require

# For these, a tensor of rank 0 mixes with any dtype, as a Python number does.
_TAKE_SCALARS = frozenset(
    {"add", "subtract", "multiply", "divide", "remainder", "floor_divide", "elementwise_pow"}
    | {"equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"}
)
PROMOTING = _TAKE_SCALARS | {"maximum", "minimum", "logical_and", "logical_or", "logical_xor"}


def promote(kernel: str, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype is y.dtype:
        return x, y
    dtype = _promoted(kernel, x, y)
    return converted(x, dtype), converted(y, dtype)


def _promoted(kernel: str, x: Tensor, y: Tensor) -> DType:
    a, b = x.dtype, y.dtype
    require(not a.is_complex and not b.is_complex, "complex operands are left to Paddle")
    both_float, both_integer = a.is_float and b.is_float, a.is_integer and b.is_integer
    if kernel not in _TAKE_SCALARS or (x.ndim and y.ndim):
        require(both_float, f"{a} and {b} do not mix")
    elif kernel == "divide" and both_integer:
        return DType.FLOAT32
    elif kernel != "floor_divide" and (x.ndim or y.ndim) and (both_float or both_integer):
        return a if x.ndim else b
    return _wider(a, b)


def _wider(a: DType, b: DType) -> DType:
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if {a, b} == {DType.FLOAT16, DType.BFLOAT16}:
        return DType.FLOAT32
    if a.is_float:
        return max(a, b, key=lambda dtype: dtype.itemsize)
    return DType.of_numpy(np.promote_types(a.numpy, b.numpy))
