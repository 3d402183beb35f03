"""Ops that make tensors, or only move their elements."""

from collections.abc import Sequence
from fractions import Fraction

from xdsl.dialects import arith

from paddlefx.lowering.linalg import structure
from paddlefx.lowering.linalg.registry import lowers
from paddlefx.lowering.linalg.types import computed_as, dense_attribute
from paddlefx.lowering.linalg.values import Splat, Value, convert, emit, generic
from paddlefx.paddle_dialect import DType, Size, Tensor, ops
from paddlefx.paddle_dialect.ops import ranges
from paddlefx.paddle_dialect.ops.checks import Ints, Number, Sizes, checked_axes, checked_axis
from paddlefx.paddle_dialect.ops.slicing import assigned_shape
from paddlefx.paddle_dialect.ops.structural import constant_array


@lowers(ops.full)
def _full(out: Tensor, value: Number, **_: object) -> Value:
    return Splat(value, out.shape, out.dtype)


@lowers(ops.constant)
def _constant(out: Tensor, values: tuple[float, ...]) -> Value:
    if len(set(map(repr, values))) == 1:
        return Splat(values[0], out.shape, out.dtype)
    array = constant_array(out)
    assert array is not None
    return emit(arith.ConstantOp(dense_attribute(array)), out.shape, out.dtype)


@lowers(ops.arange)
def _arange(out: Tensor, start: Number, end: Number, step: float, dtype: DType) -> Value:
    wide = computed_as(dtype) if dtype.is_float else DType.INT64
    if all(not isinstance(n, float) or Fraction(n).denominator <= 2**10 for n in (start, step)):
        return generic(out.shape, dtype, lambda i: i[0].to(wide) * step + start)

    # Paddle adds the step again and again, and the rounding errors build up.
    def advance(position: Size, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        return states[0], [generic((1,), wide, lambda i: states[0][i] + step)]

    numbers, _ = structure.scan([Splat(start, (1,), wide)], 0, out.shape[0], False, advance)
    return convert(numbers, dtype)


@lowers(ops.assign, ops.detach)
def _identity(out: Tensor, x: Value) -> Value:
    return x


@lowers(ops.reshape)
def _reshape(out: Tensor, x: Value, shape: Sizes) -> Value:
    return structure.reshape(x, out.shape)


@lowers(ops.transpose)
def _transpose(out: Tensor, x: Value, perm: Ints) -> Value:
    return structure.transpose(x, checked_axes(perm, x.ndim))


def _broadcast(x: Value, shape: Sizes) -> Value:
    if isinstance(x, Splat) or x.shape == shape:
        return structure.reshape(x, shape)
    return generic(shape, x.dtype, lambda i: x.broadcast(i, shape))


@lowers(ops.expand)
def _expand(out: Tensor, x: Value, shape: Sizes) -> Value:
    return _broadcast(x, out.shape)


@lowers(ops.concat)
def _concat(out: Tensor, x: Sequence[Value], axis: int) -> Value:
    return structure.concat(x, checked_axis(axis, out.ndim))


@lowers(ops.flip)
def _flip(out: Tensor, x: Value, axis: Ints) -> Value:
    return structure.flip(x, checked_axes(axis, x.ndim))


@lowers(ops.pad)
def _pad(out: Tensor, x: Value, paddings: Sizes, pad_value: float) -> Value:
    return structure.pad(x, paddings[::2], paddings[1::2], pad_value)


@lowers(ops.strided_slice)
def _strided_slice(
    out: Tensor, x: Value, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints
) -> Value:
    return structure.extract(x, ranges.select(x.shape, axes, starts, ends, strides))


@lowers(ops.set_value_with_tensor)
def _set_value(
    out: Tensor,
    x: Value,
    values: Value,
    starts: Sizes,
    ends: Sizes,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
) -> Value:
    selected = ranges.select(x.shape, axes, starts, ends, steps)
    shape = tuple(each.count for each in selected)
    if 0 in shape:
        return x
    target = assigned_shape(shape, decrease_axes, none_axes)
    part = structure.reshape(_broadcast(values, (1,) * (values.ndim - len(target)) + target), shape)
    return structure.insert(part, x, selected) if x.ndim else part
