"""Gradients of softmax, cross entropy and the norms, in closed form.

The norms work out their statistics again with the ops of their decompositions, so CSE finds them
in the forward pass.
"""

from dataclasses import dataclass

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.autodiff.rule import derivative, supply, zeros_like
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.checks import Ints, Sizes, checked_axis
from paddlefx.paddle_dialect.ops.composing import along, choose, reshaped, scalar, single, widened
from paddlefx.paddle_dialect.ops.norms import (
    channel_layout,
    moments,
    passes_through,
    unless_passed_through,
)
from paddlefx.paddle_dialect.sizes.expressions import product


def _total(x: Tensor, axes: Ints) -> Tensor:
    return ops.sum(x, axes, keepdim=True) if axes else x


def _cross_entropy(
    grads: tuple[Tensor, Tensor],
    outs: tuple[Tensor, Tensor],
    label: Tensor,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
) -> Tensor:
    """As in Paddle, a gradient that reaches the probabilities goes no further."""
    grad, probabilities = grads[1], outs[0]
    if soft_label and use_softmax:
        return grad * (probabilities - label)
    if soft_label:
        return -grad * label / probabilities
    axis = checked_axis(axis, grad.ndim)
    classes = along(ops.arange(0, probabilities.shape[axis], 1, label.dtype), axis, grad.ndim)
    named = ops.equal(classes, label)
    if use_softmax:
        slope = probabilities - ops.cast(named, grad.dtype)
    else:
        slope = choose(named, -ops.reciprocal(probabilities), 0.0)
    return choose(ops.not_equal(label, scalar(ignore_index, label)), grad * slope, 0.0)


def _standardized(x: Tensor, axes: Ints, epsilon: float) -> tuple[Tensor, Tensor]:
    """`x` with mean 0 and variance 1, and the factor that gave it that variance."""
    _, centered, variance = moments(widened(x), axes)
    factor = ops.rsqrt(variance + single(epsilon, x))
    return centered * factor, factor


def _orthogonal_part(grad: Tensor, standard: Tensor, axes: Ints) -> Tensor:
    """What is left of a gradient that can move neither the mean nor the variance."""
    count = product(grad.shape[axis] for axis in axes)
    return grad - _total(grad, axes) / count - standard * (_total(grad * standard, axes) / count)


def _scaled(x: Tensor, scale: Tensor | None, shape: Sizes) -> Tensor:
    return x if scale is None else x * reshaped(widened(scale), shape)


@dataclass
class _LayerNorm:
    grad: Tensor
    x: Tensor
    scale: Tensor | None
    epsilon: float
    begin_norm_axis: int

    def __post_init__(self) -> None:
        first = checked_axis(self.begin_norm_axis, self.x.ndim)
        self.grad, self.shape = widened(self.grad), self.x.shape[first:]
        self.across, self.within = tuple(range(first)), tuple(range(first, self.x.ndim))
        self.standard, self.factor = _standardized(self.x, self.within, self.epsilon)

    def of_x(self) -> Tensor:
        grad = _scaled(self.grad, self.scale, self.shape)
        return _orthogonal_part(grad, self.standard, self.within) * self.factor

    def of_scale(self) -> Tensor:
        return ops.flatten(_total(self.grad * self.standard, self.across))

    def of_bias(self) -> Tensor:
        return ops.flatten(_total(self.grad, self.across))


@dataclass
class _BatchNorm:
    grad: Tensor
    x: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor | None
    epsilon: float
    data_format: str
    outs: tuple[Tensor, ...]

    def __post_init__(self) -> None:
        self.axis, self.shape = channel_layout(self.x, self.data_format)
        self.grad = widened(self.grad)
        self.across = tuple(other for other in range(self.x.ndim) if other != self.axis)
        self.is_training = len(self.outs) > 1
        self.is_identity = self.is_training and passes_through(self.x, self.axis)
        if self.is_training:
            self.standard, self.factor = _standardized(self.x, self.across, self.epsilon)
        else:
            spread = widened(self.variance) + single(self.epsilon, self.x)
            self.factor = reshaped(ops.rsqrt(spread), self.shape)
            centered = widened(self.x) - reshaped(widened(self.mean), self.shape)
            self.standard = centered * self.factor

    def of_x(self) -> Tensor:
        if self.is_identity:
            return self.grad
        grad = self.grad
        if self.is_training:
            grad = _orthogonal_part(grad, self.standard, self.across)
        return self._unless_identity(grad * _scaled(self.factor, self.scale, self.shape), self.grad)

    def of_scale(self) -> Tensor:
        if self.is_identity:
            return zeros_like(self.mean)
        total = ops.flatten(_total(self.grad * self.standard, self.across))
        return self._unless_identity(total, 0.0)

    def of_bias(self) -> Tensor:
        if self.is_identity:
            return zeros_like(self.mean)
        return self._unless_identity(ops.flatten(_total(self.grad, self.across)), 0.0)

    def _unless_identity(self, usual: Tensor, otherwise: Tensor | float) -> Tensor:
        if not self.is_training:
            return usual
        return unless_passed_through(self.x, self.axis, usual, otherwise)


derivative(ops.softmax, x=lambda grad, out, axis: (grad - _total(grad * out, (axis,))) * out)
derivative(ops.log_softmax, x=lambda grad, out, axis: grad - ops.exp(out) * _total(grad, (axis,)))
derivative(ops.cross_entropy_with_softmax, input=_cross_entropy)
derivative(
    ops.layer_norm,
    x=lambda **known: supply(_LayerNorm, known).of_x(),
    scale=lambda **known: supply(_LayerNorm, known).of_scale(),
    bias=lambda **known: supply(_LayerNorm, known).of_bias(),
)
derivative(
    ops.batch_norm,
    results=1,
    x=lambda **known: supply(_BatchNorm, known).of_x(),
    scale=lambda **known: supply(_BatchNorm, known).of_scale(),
    bias=lambda **known: supply(_BatchNorm, known).of_bias(),
)
