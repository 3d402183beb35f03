"""Loss functions."""

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.definition import composite
from paddlefx.paddle_dialect.errors import require
from paddlefx.paddle_dialect.ops.checks import (
    checked_axis,
    replaced,
    require_float,
    require_index,
    require_shape,
)
from paddlefx.paddle_dialect.ops.composing import choose, converted, on_floats, scalar, widened
from paddlefx.paddle_dialect.tensor import Tensor


def _at_labels(x: Tensor, label: Tensor, axis: int, ignore_index: int) -> Tensor:
    """The element of `x` that each label names, or 0 where the label is to be ignored."""
    require_index(label, "label")
    require_shape(label, replaced(x.shape, axis, 1), "label")
    counted = ops.not_equal(label, scalar(ignore_index, label))
    # A negative label must raise, not count from the end.
    position = choose(ops.greater_equal(label, scalar(0, label)), label, x.shape[axis])
    return choose(counted, ops.take_along_axis(x, choose(counted, position, 0), axis), 0.0)


@composite
def cross_entropy_with_softmax(
    input: Tensor,
    label: Tensor,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    """The probabilities and each sample's loss. Without `use_softmax`, `input` is the former."""
    require_float(input)
    require(input.ndim, "needs at least one axis")
    axis = checked_axis(axis, input.ndim)
    if use_softmax:
        probabilities, logs = ops.softmax(input, axis), ops.log_softmax(widened(input), axis)
    else:
        probabilities, logs = ops.assign(input), ops.clip(ops.log(widened(input)), -1e20, 1e20)
    if soft_label:
        require_shape(label, input.shape, "label")
        loss = ops.sum(widened(label) * -logs, (axis,), keepdim=True)
    else:
        loss = _at_labels(-logs, label, axis, ignore_index)
    return probabilities, converted(loss, input.dtype)


@composite
@on_floats
def huber_loss(input: Tensor, label: Tensor, delta: float) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond it."""
    require_shape(label, input.shape, "label")
    error = ops.abs(label - input)
    near = ops.less_equal(error, scalar(delta, error))
    return ops.where(near, error * error * 0.5, (error - 0.5 * delta) * delta)
