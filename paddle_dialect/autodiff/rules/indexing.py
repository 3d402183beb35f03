"""Gradients of the gathers. Each adds slices into zeros."""

from collections.abc import Sequence

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.autodiff.rule import below, derivative, zeros_like
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.checks import checked_axis, replaced
from paddlefx.paddle_dialect.ops.composing import (
    along,
    choose,
    converted,
    expanded,
    reshaped,
    scalar,
)
from paddlefx.paddle_dialect.sizes.expressions import Size, product


def _gather(grad: Tensor, x: Tensor, index: Tensor, axis: int) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    slices = reshaped(grad, replaced(x.shape, axis, index.numel))
    return ops.index_add(zeros_like(x), reshaped(index, (index.numel,)), slices, axis)


def _embedding(grad: Tensor, x: Tensor, weight: Tensor, padding_idx: int) -> Tensor:
    if padding_idx >= 0:
        grad = choose(ops.unsqueeze(ops.not_equal(x, scalar(padding_idx, x)), (-1,)), grad, 0.0)
    return _gather(grad, weight, x, 0)


def _from_the_front(index: Tensor, size: Size) -> Tensor:
    index = converted(index, DType.INT64)
    return ops.where(below(index, 0), index + size, index)


def _scatter(grad: Tensor, x: Tensor, positions: Sequence[Tensor]) -> Tensor:
    """`positions` holds an index for each of the leading axes of `x`. They broadcast."""
    flat, *others = positions
    for position, size in zip(others, x.shape[1:], strict=False):
        flat = flat * size + position
    leading, trailing = x.shape[: len(positions)], x.shape[len(positions) :]
    flat = expanded(flat, grad.shape[: grad.ndim - len(trailing)])
    return reshaped(_gather(grad, Tensor((product(leading), *trailing), x.dtype), flat, 0), x.shape)


def _gather_nd(grad: Tensor, x: Tensor, index: Tensor) -> Tensor:
    columns = zip(ops.unbind(index, -1), x.shape, strict=False)
    return _scatter(grad, x, [_from_the_front(column, size) for column, size in columns])


def scatter_along(grad: Tensor, arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The gradient of `take_along_axis`."""
    axis = checked_axis(axis, arr.ndim)
    chosen = _from_the_front(indices, arr.shape[axis])
    if indices.shape == replaced(arr.shape, axis, 1):  # nothing repeats, so a comparison will do
        every = along(ops.arange(0, arr.shape[axis]), axis, arr.ndim)
        return choose(ops.equal(every, chosen), grad, 0.0)
    own = [along(ops.arange(0, size), each, arr.ndim) for each, size in enumerate(indices.shape)]
    return _scatter(grad, arr, [*own[:axis], chosen, *own[axis + 1 :]])


derivative(ops.gather, ops.index_select, x=_gather)
derivative(ops.embedding, weight=_embedding)
derivative(ops.gather_nd, x=_gather_nd)
derivative(ops.take_along_axis, arr=scatter_along)
derivative(ops.index_sample, x=lambda grad, x, index: scatter_along(grad, x, index, 1))
derivative(
    ops.index_add,
    x=lambda grad: grad,
    add_value=lambda grad, index, axis: ops.index_select(grad, index, axis),
)
