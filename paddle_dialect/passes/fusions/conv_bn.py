"""Folding into a convolution what scales or shifts its channels, and the branches beside it.

The rules only move the arithmetic onto the weights. Constant folding then does it ahead of time.
"""

from collections.abc import Sequence

from paddlefx.paddle_dialect import DType, Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ops.checks import HALVES, Number
from paddlefx.paddle_dialect.ops.composing import along, single, widened
from paddlefx.paddle_dialect.passes.base import simplification
from paddlefx.paddle_dialect.passes.idioms.arithmetic import finite, is_weight
from paddlefx.paddle_dialect.passes.idioms.convolutions import (
    Convolution,
    biased_convolution,
    convolution,
)
from paddlefx.paddle_dialect.patterns import op, optional, require, rule, v


@rule(op.batch_norm(convolution().named("conv"), ...).node("norm"))
def conv_bn(conv: Convolution, norm: Node) -> Tensor:
    return conv.times(*_factor_and_shift(norm, conv))


def _factor_and_shift(norm: Node, conv: Convolution) -> tuple[Tensor, Tensor]:
    require(len(norm.results) == 1, "the norm uses the batch's own statistics")
    require((norm["data_format"] == "NCHW") == (conv.axis == 1), "the norm is over another axis")
    require(all(map(is_weight, norm.operands[1:])), "the norm's statistics are not parameters")
    factor = ops.rsqrt(widened(norm["variance"]) + single(norm["epsilon"], conv.result))
    factor = factor * widened(norm["scale"]) if norm["scale"] else factor
    offset = widened(norm["mean"]) * factor
    return factor, widened(norm["bias"]) - offset if norm["bias"] else -offset


@rule(convolution().named("conv") * v.factor.where(is_weight))
def conv_multiply(conv: Convolution, factor: Tensor) -> Tensor:
    return conv.times(conv.vector(factor))


@rule(op.scale(convolution().named("conv"), v.factor, v.shift, v.shift_is_last))
def conv_scale(conv: Convolution, factor: Number, shift: Number, shift_is_last: bool) -> Tensor:
    shift = finite(shift) * (1 if shift_is_last else finite(factor))
    dtype = DType.FLOAT32 if conv.result.dtype in HALVES else conv.result.dtype
    plus = ops.full((1,), shift, dtype) if shift else None
    return conv.times(ops.full((1,), finite(factor), dtype), plus)


@rule(biased_convolution().named("conv") + v.shift.where(is_weight))
def conv_add(conv: Convolution, shift: Tensor) -> Tensor:
    return conv.rebuilt(conv.node["filter"], conv.bias(), conv.vector(shift))


@rule(biased_convolution().named("conv") - v.shift.where(is_weight))
def conv_subtract(conv: Convolution, shift: Tensor) -> Tensor:
    return conv.rebuilt(conv.node["filter"], conv.bias(), -conv.vector(shift))


# RepVGG and PP-OCR train several branches side by side, which add up to one convolution.


@rule(convolution(v.x).named("wide") + convolution(v.x).named("narrow"))
def conv_branch(x: Tensor, wide: Convolution, narrow: Convolution) -> Tensor:
    alike = all(wide.node[name] == narrow.node[name] for name in ("groups", "data_format"))
    same_shape = wide.node.result.shape == narrow.node.result.shape
    require(
        alike and same_shape and wide.result.shape == narrow.result.shape, "the branches differ"
    )
    taps = []
    for outer, inner in zip(wide.windows(), narrow.windows(), strict=True):
        in_step = inner.stride == outer.stride and (
            inner.kernel == 1 or inner.dilation == outer.dilation
        )
        first, skew = divmod(int(outer.low - inner.low), outer.dilation)
        is_inside = not skew and 0 <= first <= outer.kernel - inner.kernel
        require(in_step and is_inside, "neither branch's window holds the other's")
        taps.append(first)
    return wide.rebuilt(
        _with_part(wide.filter(), narrow.filter(), taps), wide.bias(), narrow.bias()
    )


# The scale is what Python's `0 + norm(x)` leaves behind.
@rule(convolution(v.x).named("conv") + optional(op.scale(op.batch_norm(v.x, ...).node("norm"))))
def conv_identity_branch(x: Tensor, conv: Convolution, norm: Node) -> Tensor:
    windows = conv.windows()
    covers_own_pixel = all(w.stride == w.dilation == 1 and w.low < w.kernel for w in windows)
    require(x.shape == conv.result.shape and covers_own_pixel, "the convolution moves its input")
    factor, shift = _factor_and_shift(norm, conv)
    filter = conv.filter()
    one_hot = ops.tile(
        ops.eye(filter.shape[1], filter.shape[1], filter.dtype), (conv.node["groups"], 1)
    )
    part = ops.reshape(one_hot * along(factor, 0, 2), (*filter.shape[:2], *[1] * len(windows)))
    return conv.rebuilt(_with_part(filter, part, [w.low for w in windows]), conv.bias(), shift)


def _with_part(filter: Tensor, part: Tensor, starts: Sequence[Size]) -> Tensor:
    """`filter`, with a smaller one added to its taps from `starts` on."""
    if part.shape == filter.shape:
        return filter + part
    axes = tuple(range(2, filter.ndim))
    ends = tuple(start + size for start, size in zip(starts, part.shape[2:], strict=True))
    total = ops.slice(filter, axes, tuple(starts), ends) + part
    return ops.set_value_with_tensor(filter, total, tuple(starts), ends, (1,) * len(axes), axes)


PASSES = (
    simplification(
        "conv-bn-fuse",
        "fold batch norm, scales, shifts and parallel branches into a convolution",
        conv_bn,
        conv_multiply,
        conv_scale,
        conv_add,
        conv_subtract,
        conv_branch,
        conv_identity_branch,
    ),
)
