"""The casts that Paddle makes when a kernel's two operands differ in dtype."""

import numpy as np

from paddlefx.paddle_dialect import DType, Tensor, ops
from paddlefx.paddle_dialect.ir.definition import AnyOp
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.composing import converted
from paddlefx.paddle_dialect.support.errors import require

PROMOTING = frozenset({Trait.PROMOTES_FLOATS, Trait.PROMOTES_SCALARS})


def promote(op: AnyOp, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype is y.dtype:
        return x, y
    dtype = _promoted(op, x, y)
    return converted(x, dtype), converted(y, dtype)


def _promoted(op: AnyOp, x: Tensor, y: Tensor) -> DType:
    a, b = x.dtype, y.dtype
    require(not a.is_complex and not b.is_complex, "complex operands are left to Paddle")
    both_float, both_integer = a.is_float and b.is_float, a.is_integer and b.is_integer
    if Trait.PROMOTES_SCALARS not in op.traits or (x.ndim and y.ndim):
        require(both_float, f"{a} and {b} do not mix")
    elif op is ops.divide and both_integer:
        return DType.FLOAT32
    elif op is not ops.floor_divide and (x.ndim or y.ndim) and (both_float or both_integer):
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
