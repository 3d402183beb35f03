"""Fusions of a whole stack of transformer layers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from paddlefx.paddle_dialect import Tensor, ops
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.passes.base import fusion
from paddlefx.paddle_dialect.passes.fusions.attention import (
    attention_block,
    feed_forward_block,
    qkv_operands,
)
from paddlefx.paddle_dialect.passes.idioms.attention import L, MultiHead, multi_head
from paddlefx.paddle_dialect.passes.idioms.layers import (
    FeedForward,
    Linear,
    ResidualBlock,
    feed_forward,
    residual_block,
)
from paddlefx.paddle_dialect.passes.idioms.masks import is_causal
from paddlefx.paddle_dialect.passes.idioms.quantized import QuantizedLinear, quantized_linear
from paddlefx.paddle_dialect.patterns import Idiom, Pattern, chain, idiom, require, rule, v


@dataclass(frozen=True)
class _Layer(Generic[L]):
    """An attention block, and then a feed-forward block."""

    input: Tensor
    first: ResidualBlock[MultiHead[L]]
    second: ResidualBlock[FeedForward[L]]

    def __post_init__(self) -> None:
        first, second = self.first, self.second
        require(first.norm_is_first == second.norm_is_first, "a layer mixes pre-norm and post-norm")
        require(first.norm.epsilon == second.norm.epsilon, "a layer's norms differ in epsilon")

    @property
    def mask(self) -> Tensor | None:
        return self.first.branch.attention.mask

    @property
    def options(self) -> dict[str, Any]:
        return {"pre_layer_norm": self.first.norm_is_first, "epsilon": self.first.norm.epsilon}

    def kind(self) -> Hashable:
        """What the kernels need all layers to share."""
        heads, feed = self.first.branch.attention.views[0].shape, self.second.branch
        return *self.options.values(), heads, feed.up.weight.shape, feed.activation


def _layer(first: Idiom[Any], second: Idiom[Any]) -> Pattern:
    return second(first(v.input).named("first")).named("second")


def _by_operand(
    layers: Sequence[_Layer[L]], operands: Callable[[_Layer[L]], dict[str, Tensor]]
) -> dict[str, Any]:
    """For each operand of the fused op, the list of all layers' tensors."""
    each = [operands(layer) for layer in layers]
    return {name: tuple(tensors[name] for tensors in each) for name in each[0]}


@idiom(_layer(attention_block, feed_forward_block))
def _causal_layer(**fields: Any) -> _Layer[Linear]:
    layer: _Layer[Linear] = _Layer(**fields)
    length = layer.first.branch.attention.views[0].shape[2]
    require(is_causal(layer.mask, length), "the mask is not known to be causal")
    return layer


def _float_operands(layer: _Layer[Linear]) -> dict[str, Tensor]:
    heads, feed = layer.first.branch, layer.second.branch
    qkv_weight, qkv_bias = qkv_operands(heads.attention)
    operands = {"qkv_weights": qkv_weight, "qkv_biases": qkv_bias}
    for name, norm in {"ln": layer.first.norm, "ffn_ln": layer.second.norm}.items():
        operands |= {f"{name}_scales": norm.scale_or_ones(), f"{name}_biases": norm.bias_or_zeros()}
    for name, fc in {"out_linear": heads.out, "ffn1": feed.up, "ffn2": feed.down}.items():
        operands |= {f"{name}_weights": fc.weight, f"{name}_biases": fc.bias_or_zeros()}
    return operands


@rule(chain(_causal_layer, v.x, named="layers", alike=_Layer.kind))
def fused_multi_transformer(x: Tensor, layers: tuple[_Layer[Linear], ...]) -> Tensor:
    operands, activation = _by_operand(layers, _float_operands), layers[0].second.branch.activation
    return ops.fused_multi_transformer(x, **operands, **layers[0].options, act_method=activation)


_quantized_layer: Idiom[_Layer[QuantizedLinear]] = Idiom(
    _layer(
        residual_block(multi_head(quantized_linear)), residual_block(feed_forward(quantized_linear))
    ),
    _Layer,
)


def _int8_operands(layer: _Layer[QuantizedLinear]) -> dict[str, Tensor]:
    heads, feed = layer.first.branch, layer.second.branch
    qkv = heads.attention
    operands = {
        "qkv_w": ops.transpose(qkv.packed(lambda fc: fc.weight), (1, 2, 3, 0)),
        "qkv_bias": qkv.standardized(Linear.bias_or_zeros),
        "qkv_out_scale": qkv.standardized(QuantizedLinear.out_scale),
        "qkv_in_range": ops.concat(tuple(reshaped(fc.in_range, (1,)) for fc in qkv.layers)),
    }
    for name, norm in {"ln": layer.first.norm, "ffn_ln": layer.second.norm}.items():
        operands |= {f"{name}_scale": norm.scale_or_ones(), f"{name}_bias": norm.bias_or_zeros()}
    for name, fc in {"out_linear": heads.out, "ffn1": feed.up, "ffn2": feed.down}.items():
        operands |= {
            f"{name}_weight": ops.transpose(fc.weight, (1, 0)),
            f"{name}_bias": fc.bias_or_zeros(),
            f"{name}_out_scale": fc.out_scale(),
            f"{name}_in_range": fc.in_range,
        }
    operands["out_linear_w"] = operands.pop("out_linear_weight")  # as the kernel spells it
    return operands


@rule(chain(_quantized_layer, v.x, named="layers", alike=lambda layer: (layer.kind(), layer.mask)))
def fused_multi_transformer_int8(x: Tensor, layers: tuple[_Layer[QuantizedLinear], ...]) -> Tensor:
    operands = _by_operand(layers, _int8_operands)
    return ops.fused_multi_transformer_int8(
        x, src_mask=layers[0].mask, **operands, **layers[0].options
    )


PASSES = (
    fusion(
        "multi-transformer-fuse", "a stack of causal transformer layers", fused_multi_transformer
    ),
    fusion(
        "multi-transformer-int8-fuse",
        "a stack of transformer layers with quantised matmuls",
        fused_multi_transformer_int8,
    ),
)
