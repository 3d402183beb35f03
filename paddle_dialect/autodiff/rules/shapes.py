"""Gradients of the ops that move, cut, join and pad."""

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.autodiff.rule import derivative, zeros_like
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops import ranges
from paddlefx.paddle_dialect.ops.checks import Ints, Sizes, checked_axes
from paddlefx.paddle_dialect.ops.composing import reshaped, scalar
from paddlefx.paddle_dialect.ops.slicing import assigned_shape


def _transpose(grad: Tensor, perm: Ints) -> Tensor:
    forward = checked_axes(perm, grad.ndim)
    return ops.transpose(grad, tuple(forward.index(axis) for axis in range(grad.ndim)))


def _concat(grad: Tensor, x: tuple[Tensor, ...], axis: int) -> tuple[Tensor, ...]:
    return ops.split(grad, tuple(part.shape[axis] for part in x), axis)


def _strided_slice(
    grad: Tensor, x: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints
) -> Tensor:
    if any(stride != 1 for stride in strides):
        return ops.set_value_with_tensor(zeros_like(x), grad, starts, ends, strides, axes)
    parts = zip(ranges.select(x.shape, axes, starts, ends, strides), x.shape, strict=True)
    return ops.pad(grad, tuple(n for p, size in parts for n in (p.first, size - p.first - p.count)))


def _pad(grad: Tensor, x: Tensor, paddings: Sizes) -> Tensor:
    starts = paddings[::2]
    ends = tuple(start + size for start, size in zip(starts, x.shape, strict=True))
    return ops.slice(grad, tuple(range(x.ndim)), starts, ends)


def _not_overwritten(grad: Tensor, starts: Sizes, ends: Sizes, steps: Ints, axes: Ints) -> Tensor:
    return ops.set_value_with_tensor(grad, scalar(0.0, grad), starts, ends, steps, axes)


def _written(
    grad: Tensor,
    starts: Sizes,
    ends: Sizes,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
) -> Tensor:
    part = ops.strided_slice(grad, axes, starts, ends, steps)
    return reshaped(part, assigned_shape(part.shape, decrease_axes, none_axes))


derivative(ops.reshape, x=lambda grad, x: reshaped(grad, x.shape))
derivative(ops.transpose, x=_transpose)
derivative(ops.expand, x=lambda grad: grad)
derivative(ops.flip, x=lambda grad, axis: ops.flip(grad, axis))
derivative(ops.concat, x=_concat)
derivative(ops.split, ops.split_with_num, x=lambda grads, axis: ops.concat(grads, axis))
derivative(ops.unbind, input=lambda grads, axis: ops.stack(grads, axis))
derivative(ops.strided_slice, x=_strided_slice)
derivative(ops.pad, x=_pad)
derivative(ops.set_value_with_tensor, x=_not_overwritten, values=_written)
