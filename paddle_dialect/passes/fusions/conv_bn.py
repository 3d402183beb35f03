"""Folding what scales and shifts a convolution's channels into its filter and bias.

The rules only move the arithmetic onto the weights. Constant folding then does it ahead of time.
"""

from dataclasses import dataclass

from paddlefx.paddle_dialect import DType, Node, Tensor, ops
from paddlefx.paddle_dialect.ops.checks import HALVES, Number
from paddlefx.paddle_dialect.ops.composing import along, converted, reshaped, single, widened
from paddlefx.paddle_dialect.passes.base import simplification
from paddlefx.paddle_dialect.passes.idioms.arithmetic import finite, is_weight, lies_along
from paddlefx.paddle_dialect.patterns import Idiom, Pattern, op, optional, require, rule, v

_TRANSPOSED = ops.conv2d_transpose, ops.depthwise_conv2d_transpose


@dataclass(frozen=True)
class _Convolution:
    node: Node
    bias: Tensor | None
    squeeze: Node | None
    """Drops the height again, if this is how Paddle runs a one-dimensional convolution."""

    @property
    def result(self) -> Tensor:
        return (self.squeeze or self.node).result

    @property
    def axis(self) -> int:
        return 1 if self.node["data_format"].startswith("NC") else -1

    def vector(self, weight: Tensor) -> Tensor:
        """An operand that broadcasts over the result, as one value for each channel, or for all."""
        is_single = weight.numel == 1 and weight.ndim <= self.result.ndim
        fits = is_single or lies_along(weight, self.result.shape, self.axis)
        require(fits, "an operand is not one value for each channel")
        require(is_weight(weight), "an operand does not come from parameters alone")
        return _flat(weight)

    def times(self, factor: Tensor, plus: Tensor | None = None) -> Tensor:
        """The result times one vector, and plus another."""
        filter = self.node["filter"]
        scaled = converted(self._scaled_filter(widened(filter), factor), filter.dtype)
        if self.bias is not None:
            bias = _flat(self.bias) * factor
            plus = bias if plus is None else bias + plus
        return self._rebuilt(scaled, plus)

    def plus(self, shift: Tensor) -> Tensor:
        bias = shift if self.bias is None else _flat(self.bias) + shift
        return self._rebuilt(self.node["filter"], bias)

    def _scaled_filter(self, filter: Tensor, factor: Tensor) -> Tensor:
        if self.node.op not in _TRANSPOSED or factor.numel == 1:
            return filter * along(factor, 0, filter.ndim)
        groups, (inputs, outputs_of_a_group, *_) = self.node["groups"], filter.shape
        grouped = ops.reshape(filter, (groups, inputs // groups, outputs_of_a_group, -1))
        return ops.reshape(grouped * ops.reshape(factor, (groups, 1, -1, 1)), filter.shape)

    def _rebuilt(self, filter: Tensor, bias: Tensor | None) -> Tensor:
        (out,) = self.node.apply(self.node.arguments | {"filter": filter})
        if bias is not None:
            out += along(converted(bias, out.dtype), self.axis % out.ndim, out.ndim)
        return out if self.squeeze is None else ops.squeeze(out, self.squeeze["axis"])


def _flat(weight: Tensor) -> Tensor:
    """As a vector. Half precision is folded in float32, and rounded once."""
    return widened(reshaped(weight, (weight.numel,)))


def _read(node: Node, bias: Tensor | None = None, squeeze: Node | None = None) -> _Convolution:
    conv = _Convolution(node, bias, squeeze)
    require(is_weight(node["filter"]), "the filter does not come from parameters alone")
    if bias is not None:
        fits = bias.numel == 1 or lies_along(bias, node.result.shape, conv.axis)
        is_bias = fits and bias.ndim <= node.result.ndim and is_weight(bias)
        require(is_bias, "what is added to the convolution is no bias")
    if squeeze is not None:
        height = 2 if conv.axis == 1 else 1
        dropped = [axis % node.result.ndim for axis in squeeze["axis"]]
        require(dropped in ([height], [height + 1]), "a squeeze may move the channels")
    return conv


def _idiom(source: Pattern) -> Idiom[_Convolution]:
    return Idiom(optional(op.squeeze(source, ...).node("squeeze")), _read)


_BARE = (
    op.conv2d(...).node("node")
    | op.depthwise_conv2d(...).node("node")
    | op.conv3d(...).node("node")
    | op.conv2d_transpose(...).node("node")
    | op.depthwise_conv2d_transpose(...).node("node")
)
_CONV = _idiom(optional(_BARE + v.bias))().named("conv")
_BIASED_CONV = _idiom(_BARE + v.bias)().named("conv")


@rule(op.batch_norm(_CONV, v.mean, v.variance, v.scale, v.bias, ...).node("norm"))
def conv_bn(
    conv: _Convolution,
    norm: Node,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    require(len(norm.results) == 1, "the norm uses the batch's own statistics")
    require((norm["data_format"] == "NCHW") == (conv.axis == 1), "the norm is over another axis")
    require(all(map(is_weight, norm.operands[1:])), "the norm's statistics are not parameters")
    factor = ops.rsqrt(widened(variance) + single(norm["epsilon"], conv.result))
    factor = factor * widened(scale) if scale else factor
    shift = widened(mean) * factor
    return conv.times(factor, plus=widened(bias) - shift if bias else -shift)


@rule(_CONV * v.factor)
def conv_multiply(conv: _Convolution, factor: Tensor) -> Tensor:
    return conv.times(conv.vector(factor))


@rule(op.scale(_CONV, v.factor, v.shift, v.shift_is_last))
def conv_scale(conv: _Convolution, factor: Number, shift: Number, shift_is_last: bool) -> Tensor:
    shift = finite(shift) * (1 if shift_is_last else finite(factor))
    dtype = DType.FLOAT32 if conv.result.dtype in HALVES else conv.result.dtype
    plus = ops.full((1,), shift, dtype) if shift else None
    return conv.times(ops.full((1,), finite(factor), dtype), plus)


@rule(_BIASED_CONV + v.shift)
def conv_add(conv: _Convolution, shift: Tensor) -> Tensor:
    return conv.plus(conv.vector(shift))


@rule(_BIASED_CONV - v.shift)
def conv_subtract(conv: _Convolution, shift: Tensor) -> Tensor:
    return conv.plus(-conv.vector(shift))


PASSES = (
    simplification(
        "conv-bn-fuse",
        "fold batch norm, and other per-channel scales and shifts, into a convolution",
        conv_bn,
        conv_multiply,
        conv_scale,
        conv_add,
        conv_subtract,
    ),
)
