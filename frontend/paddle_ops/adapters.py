"""The kernels that are not simply the op of their name. Each has Paddle's own parameters."""

from collections.abc import Callable
from typing import ParamSpec, TypeAlias

import numpy as np

from paddlefx.frontend.paddle_ops.promotion import promote
from paddlefx.paddle_dialect import DType, Size, Tensor, ops
from paddlefx.paddle_dialect.errors import InvalidOp, require
from paddlefx.paddle_dialect.ops.checks import Ints, Number, Sizes
from paddlefx.paddle_dialect.ops.composing import converted

P = ParamSpec("P")
Results: TypeAlias = Tensor | tuple[Tensor, ...]

ADAPTERS: dict[str, Callable[..., Results]] = {}


def _adapter(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    ADAPTERS[function.__name__] = function
    return function


@_adapter
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = ops.matmul(x, weight)
    return product if bias is None else ops.add(*promote("add", product, bias))


@_adapter
def linear_v2(
    input: Tensor, weight: Tensor, bias: Tensor, transpose_weight: bool = False
) -> Tensor:
    return ops.add(ops.matmul(input, weight, transpose_y=transpose_weight), bias)


@_adapter
def full(shape: Sizes, value: Number | str | Tensor, dtype: DType = DType.FLOAT32) -> Tensor:
    if isinstance(value, Tensor):
        return ops.full_with_tensor(ops.detach(value), shape, dtype)
    try:
        return ops.full(shape, float(value) if isinstance(value, str) else value, dtype)
    except ValueError as error:
        raise InvalidOp(str(error)) from None


@_adapter
def full_like(x: Tensor, value: Number | str | Tensor, dtype: DType | None = None) -> Tensor:
    """Only the shape of `x` is read, so the result is known even where `x` is not."""
    dtype = dtype or x.dtype
    if isinstance(value, int | float) and (dtype.is_integer or dtype is DType.BOOL):
        limits = np.iinfo(dtype.numpy) if dtype.is_integer else None
        low, high = (limits.min, limits.max) if limits else (0, 1)
        require(low <= value <= high, f"{value} does not fit {dtype}")
    return full(x.shape, value, dtype)


@_adapter
def fill(x: Tensor, value: Number | Tensor = 0) -> Tensor:
    return full(x.shape, value, x.dtype)


@_adapter
def empty(shape: Sizes, dtype: DType = DType.FLOAT32) -> Tensor:
    return ops.full(shape, 0, dtype)


@_adapter
def empty_like(x: Tensor, dtype: DType | None = None) -> Tensor:
    return ops.full(x.shape, 0, dtype or x.dtype)


@_adapter
def assign_value(shape: Ints, dtype: DType, values: tuple[bool | int | float, ...]) -> Tensor:
    return ops.constant(values, like=Tensor(shape, dtype))


@_adapter
def shape64(input: Tensor) -> Tensor:
    return ops.shape64.decompose({"input": input})


@_adapter
def shape(input: Tensor) -> Tensor:
    return converted(shape64(input), DType.INT32)


@_adapter
def numel(x: Tensor) -> Tensor:
    return ops.full((), x.numel, DType.INT64)


@_adapter
def view_shape(input: Tensor, dims: Sizes = ()) -> Tensor:
    return ops.reshape(input, dims)


@_adapter
def expand_as(x: Tensor, y: Tensor | None = None, target_shape: Sizes = ()) -> Tensor:
    return ops.expand(x, target_shape if y is None else y.shape)


def _interpolation(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def interpolate(
        x: Tensor,
        out_size: Sizes = (),
        size_tensor: Sizes = (),
        scale_tensor: tuple[float, ...] = (),
        data_format: str = "NCHW",
        out_d: Size = -1,
        out_h: Size = -1,
        out_w: Size = -1,
        scale: tuple[float, ...] = (),
        interp_method: str = "bilinear",
        align_corners: bool = True,
        align_mode: int = 1,
    ) -> Tensor:
        if sizes := size_tensor or out_size:
            require(len(sizes) == 2, "needs a height and a width")
            (out_h, out_w), scale = sizes, ()
        elif scale_tensor:
            scale = scale_tensor * 2 if len(scale_tensor) == 1 else scale_tensor
        options = scale, interp_method, align_corners, align_mode
        return op(x, None, None, None, data_format, out_d, out_h, out_w, *options)

    return interpolate


for _op in (ops.nearest_interp, ops.bilinear_interp, ops.bicubic_interp):
    ADAPTERS[_op.name] = _interpolation(_op)
