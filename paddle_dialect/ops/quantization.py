"""Simulated integer arithmetic, as Paddle's quantisation leaves it in a model."""

from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.definition import composite, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import checked_axis, require_float
from paddlefx.paddle_dialect.ops.composing import along, choose, converted, reshaped
from paddlefx.paddle_dialect.sizes.environment import require_equal
from paddlefx.paddle_dialect.support.errors import require

_FLOAT8_LIMITS = 448, 57344


def _spread(scale: Tensor, x: Tensor, quant_axis: int) -> Tensor:
    """`scale`, shaped to broadcast: one number, or one for each position along the axis."""
    if quant_axis < 0:
        require_equal(scale.numel, 1, f"without an axis, 'scale' is one number, not {scale}")
        return reshaped(scale, ())
    require(x.ndim and quant_axis <= 1, f"{x} cannot be quantised along axis {quant_axis}")
    axis = checked_axis(quant_axis, x.ndim)
    require_equal(scale.numel, x.shape[axis], f"{scale} does not match axis {axis} of {x}")
    return along(scale, axis, x.ndim)


@traits(Trait.DROPS_LOD, Trait.ALWAYS_DECOMPOSED)
@composite
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmin: int = -128,
    qmax: int = 127,
    round_type: Literal[0] = 0,
) -> Tensor:
    """`x / scale * qmax`, rounded and kept between `-qmax - 1` and `qmax`, as floats.

    Like Paddle's kernel, it ignores `zero_point`, `bit_length` and `qmin`.
    """
    require(x.dtype is scale.dtype is DType.FLOAT32, "needs float32")
    require(qmax > 0 and qmax not in _FLOAT8_LIMITS, f"{qmax} is no integer type's limit")
    scale = _spread(scale, x, quant_axis)
    is_usable = ops.greater_than(scale, ops.full_like(scale, 1e-30))
    inverse = ops.reciprocal(choose(is_usable, scale, scale + 1e-6))
    return ops.clip(ops.round(x * (inverse * qmax)), -qmax - 1, qmax)


@traits(Trait.DROPS_LOD, Trait.ALWAYS_DECOMPOSED)
@composite
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmin: int = -128,
    qmax: int = 127,
    round_type: Literal[0] = 0,
) -> Tensor:
    """`x * scale / qmax`, in the dtype of `scale`. The other arguments are ignored."""
    require_float(scale)
    return converted(x, scale.dtype) * _spread(scale, x, quant_axis) / qmax
