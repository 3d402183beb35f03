"""Softmax and the normalisations."""

import math

import numpy as np

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.definition import composite, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import (
    Ints,
    Sizes,
    checked_axis,
    exact_division,
    known_equal,
    replaced,
    require_float,
    require_shape,
)
from paddlefx.paddle_dialect.ops.composing import (
    along,
    choose,
    converted,
    on_floats,
    reshaped,
    single,
    widened,
)
from paddlefx.paddle_dialect.ops.windows import ImageLayout
from paddlefx.paddle_dialect.sizes import expressions
from paddlefx.paddle_dialect.sizes.environment import hint_of
from paddlefx.paddle_dialect.sizes.expressions import product
from paddlefx.paddle_dialect.support.errors import require


def _below(peak: Tensor, x: Tensor) -> Tensor:
    """How far each logit lies below the largest. Paddle's CPU kernels stop at 64."""
    return ops.clip(x - peak, -64.0, math.inf)


def _softmax_peak(x: Tensor, axis: int) -> Tensor:
    """The largest logit. A row that is all -inf gives NaN, unless its peak is made finite.

    Paddle's vector code makes such a row uniform, if it is float32, contiguous and fills whole
    vectors of 8. Padded batches under an attention mask depend on that.
    """
    peak = ops.max(x, (axis,), keepdim=True)
    spare, stride = x.shape[axis] % 8, product(x.shape[axis + 1 :])
    is_strided = isinstance(stride, int) and stride != 1
    if x.dtype is not DType.FLOAT32 or is_strided or spare in range(1, 8):
        return peak
    finite = ops.clip(peak, float(np.finfo(np.float32).min), math.inf)
    misfit = spare + stride - 1
    return finite if misfit == 0 else choose(ops.full((), misfit, DType.BOOL), peak, finite)


@traits(Trait.AMP_UNSAFE)
@composite
@on_floats
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to add up to 1 along an axis."""
    axis = checked_axis(axis, x.ndim)
    if x.ndim == 0 or x.numel == 0:
        return ops.full_like(x, 1.0)
    powers = ops.exp(_below(_softmax_peak(x, axis), x))
    return powers * ops.reciprocal(ops.sum(powers, (axis,), keepdim=True))


@traits(Trait.AMP_UNSAFE)
@composite
@on_floats
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`log(softmax(x))`."""
    checked_axis(axis, x.ndim)
    if x.ndim == 0 or x.numel == 0:
        return ops.full_like(x, 0.0)
    shifted = _below(ops.max(x, (axis,), keepdim=True), x)
    return shifted - ops.log(ops.sum(ops.exp(shifted), (axis,), keepdim=True))


def moments(x: Tensor, axes: Ints) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the variance. Two passes survive a large mean."""
    mean = ops.mean(x, axes, keepdim=True)
    centered = x - mean
    return mean, centered, ops.mean(centered * centered, axes, keepdim=True)


def _standardized(x: Tensor, axes: Ints, epsilon: float) -> Tensor:
    _, centered, variance = moments(x, axes)
    return centered * ops.rsqrt(variance + epsilon)


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, shape: Sizes) -> Tensor:
    """`x * scale + bias`, each a vector that is read in `shape`."""
    if scale is not None:
        require_shape(scale, (product(shape),), "scale")
        x = x * reshaped(widened(scale), shape)
    if bias is not None:
        require_shape(bias, (product(shape),), "bias")
        x = x + reshaped(widened(bias), shape)
    return x


def channel_layout(x: Tensor, data_format: str) -> tuple[int, Sizes]:
    """The channel axis, and the shape in which a vector broadcasts along it."""
    require(x.ndim >= 2, f"{x} has no channels")
    axis = 1 if data_format == "NCHW" else x.ndim - 1
    return axis, (x.shape[axis], *[1] * (x.ndim - axis - 1))


@traits(Trait.AMP_UNSAFE)
@composite
@on_floats
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    """Standardises over the axes from `begin_norm_axis` on. `scale` and `bias` are flat."""
    require(x.ndim and begin_norm_axis, "cannot begin at the first axis")
    require(0 <= np.float32(epsilon) <= 0.001, f"epsilon must be in [0, 0.001], not {epsilon}")
    first = checked_axis(begin_norm_axis, x.ndim)
    standard = _standardized(x, tuple(range(first, x.ndim)), single(epsilon, x))
    return _affine(standard, scale, bias, x.shape[first:])


@traits(Trait.ALWAYS_DECOMPOSED)
@composite
def rms_norm(
    x: Tensor, scale: Tensor | None = None, normalized_shape: Sizes = (), epsilon: float = 1e-5
) -> tuple[Tensor, Tensor]:
    """`x` over its root mean square in the last axes, and the reciprocal of that root."""
    require_float(x)
    count, wide = len(normalized_shape), widened(x)
    require(0 < count <= x.ndim, f"{x} does not end in {list(normalized_shape)}")
    require_shape(x, (*x.shape[:-count], *normalized_shape), "x")
    factor = ops.rsqrt(ops.mean(wide * wide, tuple(range(-count, 0)), keepdim=True) + epsilon)
    result = wide * factor
    if scale is not None:
        require_shape(scale, normalized_shape, "scale")
        result = result * widened(scale)
    return converted(result, x.dtype), ops.reshape(factor, x.shape[:-count])


@traits(Trait.AMP_UNSAFE)
@composite
@on_floats
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    groups: int = 1,
    data_format: ImageLayout = "NCHW",
) -> Tensor:
    """Standardises each group of channels of each sample."""
    axis, shape = channel_layout(x, data_format)
    each = exact_division(shape[0], groups, f"{shape[0]} channels do not make {groups} groups")
    # Channel by channel first, so that no pass over `x` has to step through short groups.
    pixels = tuple(other for other in range(1, x.ndim) if other != axis)
    mean, centered, variance = moments(x, pixels) if pixels else (x, x - x, ops.full_like(x, 0.0))
    grouped = x.shape[0], groups, each
    _, offset, between = moments(ops.reshape(mean, grouped), (2,))
    within = ops.mean(ops.reshape(variance, grouped), (2,), keepdim=True)
    factor = ops.expand(ops.rsqrt(within + between + epsilon), grouped)
    factor = _affine(ops.reshape(factor, mean.shape), scale, None, shape)
    return centered * factor + _affine(ops.reshape(offset, mean.shape) * factor, None, bias, shape)


@composite
@on_floats
def instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    """Standardises each channel of each sample."""
    require(x.ndim >= 3, f"{x} has no spatial axis")
    standard = _standardized(x, tuple(range(2, x.ndim)), single(epsilon, x))
    return _affine(standard, scale, bias, channel_layout(x, "NCHW")[1])


def _with_statistics(
    x: Tensor, axis: int, mean: Tensor, spread: Tensor, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """One multiplication and one addition an element, by factors that depend only on weights."""
    factor = _affine(ops.rsqrt(spread), scale, None, mean.shape)
    shift = _affine(-(mean * factor), None, bias, mean.shape)
    result = widened(x) * along(factor, axis, x.ndim) + along(shift, axis, x.ndim)
    return converted(result, x.dtype)


def passes_through(x: Tensor, axis: int) -> bool:
    """In training, Paddle leaves alone a batch with at most one element for each channel."""
    return x.numel == 0 or known_equal(product(replaced(x.shape, axis)), 1)


def unless_passed_through(x: Tensor, axis: int, usual: Tensor, otherwise: Tensor | float) -> Tensor:
    """Asks `passes_through` as the graph runs, for a batch whose size has no hint."""
    count = product(replaced(x.shape, axis))
    if hint_of(count) is not None:
        return usual
    return choose(ops.full((), expressions.maximum(count - 1, 0), DType.BOOL), usual, otherwise)


@composite
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    is_test: bool = True,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: ImageLayout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Standardises each channel by the running statistics, or in training by the batch's own.

    In training there are two more results: the new running mean and variance.
    """
    require_float(x)
    axis, shape = channel_layout(x, data_format)
    require_shape(mean, shape[:1], "mean")
    require_shape(variance, shape[:1], "variance")
    momentum, epsilon = single(momentum, x), single(epsilon, x)
    if use_global_stats or (is_test and not trainable_statistics):
        return _with_statistics(x, axis, widened(mean), widened(variance) + epsilon, scale, bias)
    if passes_through(x, axis):
        return ops.assign(x), ops.assign(mean), ops.assign(variance)
    others = tuple(other for other in range(x.ndim) if other != axis)
    batch_mean, centered, batch_variance = moments(widened(x), others)
    result = _affine(centered * ops.rsqrt(batch_variance + epsilon), scale, bias, shape)

    def updated(running: Tensor, batch: Tensor) -> Tensor:
        blend = widened(running) * momentum + reshaped(batch, running.shape) * (1 - momentum)
        return unless_passed_through(x, axis, converted(blend, running.dtype), running)

    result = unless_passed_through(x, axis, converted(result, x.dtype), x)
    return result, updated(mean, batch_mean), updated(variance, batch_variance)
