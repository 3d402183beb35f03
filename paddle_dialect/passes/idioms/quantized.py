"""A linear layer as Paddle's quantisation exports it."""

from dataclasses import dataclass

from paddlefx.paddle_dialect import DType, Tensor, ops
from paddlefx.paddle_dialect.ops.composing import converted, expanded, reshaped
from paddlefx.paddle_dialect.passes.idioms.layers import Linear
from paddlefx.paddle_dialect.patterns import ANY, Pattern, idiom, op, optional, require, v

_STEPS = 127


@dataclass(frozen=True, kw_only=True)
class QuantizedLinear(Linear):
    """A layer whose input is rounded to whole steps, and whose weight holds whole steps."""

    in_range: Tensor
    """The input that becomes 127 steps."""
    out_range: Tensor
    """What 127 steps of the input stand for: the same, unless the model says otherwise."""
    weight_range: Tensor

    def out_scale(self) -> Tensor:
        """What one unit of the integer product stands for, in each column."""
        ranges = [reshaped(each, (each.numel,)) for each in (self.out_range, self.weight_range)]
        scale = converted(ranges[0], DType.FLOAT32) * converted(ranges[1], DType.FLOAT32)
        return expanded(ops.scale(scale, 1 / _STEPS**2), self.weight.shape[1:])


def _in_float32(pattern: Pattern) -> Pattern:
    return optional(op.cast(pattern, DType.FLOAT32))


def _dequantized(steps: Pattern, scale: Pattern, axis: Pattern | int) -> Pattern:
    """Paddle's quanters work in float32, and cast their results back."""
    return optional(op.cast(op.dequantize_linear(_in_float32(steps), scale, ANY, axis), ANY))


_ROUNDED = op.quantize_linear(_in_float32(v.input), v.in_range, ANY, -1)
_INPUT = _dequantized(optional(op.cast(_ROUNDED, v.held_as)), v.out_range, -1)
_WEIGHT = _dequantized(v.weight, v.weight_range, v.axis)


@idiom(optional(_INPUT @ _WEIGHT + v.bias))
def quantized_linear(
    input: Tensor,
    weight: Tensor,
    axis: int,
    bias: Tensor | None = None,
    held_as: DType = DType.FLOAT32,
    **ranges: Tensor,
) -> QuantizedLinear:
    require(axis in (-1, 1), "a weight has one range for each row, not for each column")
    require(held_as.is_float or held_as is DType.INT8, f"{held_as} cannot hold the steps")
    return QuantizedLinear(input, weight, bias, "", **ranges)
