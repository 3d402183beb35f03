"""The gradient of the matrix product."""

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.autodiff.rule import derivative, unbroadcast
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.sizes.expressions import product


def _as_matrices(grad: Tensor, x: Tensor, y: Tensor, transpose_x: bool) -> tuple[Tensor, ...]:
    """All three with rank 2 or more. A stack against one matrix becomes one tall matrix."""
    if y.ndim == 1:
        grad, y = ops.unsqueeze(grad, (-1,)), ops.unsqueeze(y, (-1,))
    if x.ndim == 1:
        grad, x = ops.unsqueeze(grad, (-2,)), ops.unsqueeze(x, (0,))
    elif y.ndim == 2 and not transpose_x:
        grad, x = (reshaped(z, (product(z.shape[:-1]), z.shape[-1])) for z in (grad, x))
    return grad, x, y


def _of_left(grad: Tensor, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    grad, left, right = _as_matrices(grad, x, y, transpose_x)
    transpose_y &= y.ndim > 1
    if transpose_x and x.ndim > 1:
        total = ops.matmul(right, grad, transpose_y, True)
    else:
        total = ops.matmul(grad, right, False, not transpose_y)
    return reshaped(unbroadcast(total, left.shape), x.shape)


def _of_right(grad: Tensor, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    grad, left, right = _as_matrices(grad, x, y, transpose_x)
    transpose_x &= x.ndim > 1
    if transpose_y and y.ndim > 1:
        total = ops.matmul(grad, left, True, transpose_x)
    else:
        total = ops.matmul(left, grad, not transpose_x, False)
    return reshaped(unbroadcast(total, right.shape), y.shape)


derivative(ops.matmul, x=_of_left, y=_of_right)
