"""A stack of transformer layers whose matrix products are in 8-bit integers."""

from dataclasses import dataclass

import numpy as np

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.weights import Array, Stored
from paddlefx.paddle_dialect.ops.composing import converted, expanded, span
from paddlefx.paddle_dialect.ops.fused.attention import attend, residual_block
from paddlefx.paddle_dialect.ops.fused.declaration import F32, FusedKernel, fused
from paddlefx.paddle_dialect.ops.fused.decoder import INFERENCE, layers_are_alike, norm_parameters
from paddlefx.paddle_dialect.ops.fused.parts import (
    RACY_WIDTH,
    Tensors,
    flatten_from,
    is_free_of_races,
    is_multiple,
    require_layout,
    require_same_length,
)
from paddlefx.paddle_dialect.ops.structural import constant_array, parameter

_WEIGHTS = "qkv_w", "out_linear_w", "ffn1_weight", "ffn2_weight"
_PRODUCTS = "qkv", "out_linear", "ffn1", "ffn2"

_PRE_NORM_WIDTHS = *range(768, 2048 + 1, 256), 3072, 4096
"""At any other, the residual norm reads the integers as floats, and overruns its result."""


def _value(tensor: Tensor) -> Array | None:
    if tensor.producer is not None and tensor.producer.op is parameter:
        return tensor.graph.weights.array(tensor.producer["name"])
    return constant_array(tensor)


def _holds_int8(weight: Tensor) -> bool:
    if weight.dtype is DType.INT8:
        return True
    value = _value(weight)
    return value is not None and np.array_equal(value, np.clip(np.round(value), -128, 127))


def _in_scale(in_range: Tensor) -> float | None:
    """The one number by which the kernel scales an input, if there is one."""
    value = _value(in_range)
    if value is None or not value.min() == value.max() > 1e-30:
        return None
    return float(1 / np.float32(value.min()))


def _ranges_are_known(node: Node) -> bool:
    return all(_in_scale(r) for product in _PRODUCTS for r in node[f"{product}_in_range"])


def _widths_suit_the_kernel(node: Node) -> bool:
    """Its quantising launch leaves out the last columns of other widths."""
    out_linear, hidden = node["out_linear_w"][0].shape, node["ffn1_weight"][0].shape
    return out_linear[0] == out_linear[1] and all(is_multiple(width, 64) for width in hidden)


def _mask_is_shared(node: Node) -> bool:
    return node["src_mask"] is None or node["src_mask"].shape[-3:-2] in ((), (1,))


def _as_int8(weight: Tensor) -> Tensor:
    value = None if weight.dtype is DType.INT8 else _value(weight)
    if value is None:
        return weight
    like = Tensor(weight.shape, DType.INT8)
    return weight.graph.add_parameter("int8", Stored(value.astype(np.int8)), like)


def _int8_arguments(node: Node) -> Arguments:
    arguments, mask = node.arguments, node["src_mask"]
    arguments |= norm_parameters(node, "ln_scale", "ln_bias", "ffn_ln_scale", "ffn_ln_bias")
    arguments |= {name: tuple(map(_as_int8, node[name])) for name in _WEIGHTS}
    for product in _PRODUCTS:
        ranges = arguments.pop(f"{product}_in_range")
        arguments[f"{product}_in_scale"] = tuple(map(_in_scale, ranges))
    batch, length, _ = node.result.shape
    return arguments | {
        "x": expanded(node["x"], node.result.shape),
        "src_mask": mask and expanded(mask, (batch, 1, length, length)),
        "num_head": node["qkv_w"][0].shape[1],
        "dim_head": node["qkv_w"][0].shape[2],
        "dim_ffn": node["ffn1_weight"][0].shape[0],
    }


@dataclass(frozen=True)
class _Product:
    """A linear layer that rounds its input, multiplies integers, and scales the result."""

    weight: Tensor
    bias: Tensor
    in_range: Tensor
    out_scale: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        require_layout("a weight", self.weight, None, x.shape[-1])
        require_layout("a bias", self.bias, self.weight.shape[0])
        require_layout("an out_scale", self.out_scale, self.weight.shape[0])
        steps = ops.quantize_linear(converted(x, F32), self.in_range, None, -1)
        product = ops.matmul(steps, converted(self.weight, F32), False, True)
        return converted(product * self.out_scale, x.dtype) + self.bias

    def third(self, index: int) -> "_Product":
        """The query's, key's or value's part of the packed projection."""
        _, heads, head_width, width = self.weight.shape
        columns = heads * head_width

        def part(packed: Tensor, *shape: int) -> Tensor:
            return ops.reshape(span(packed, 0, index, index + 1), shape)

        return _Product(
            part(self.weight, int(columns), int(width)),
            part(self.bias, int(columns)),
            part(self.in_range, 1),
            part(self.out_scale, int(columns)),
        )


def _attention(x: Tensor, qkv: _Product, out_linear: _Product, mask: Tensor | None) -> Tensor:
    require_layout("qkv_w", qkv.weight, 3, None, None, x.shape[2])
    _, heads, head_width, _ = qkv.weight.static_shape
    require_layout("qkv_bias", qkv.bias, 3, heads, head_width)
    require_layout("qkv_out_scale", qkv.out_scale, 3, heads, head_width)
    require_layout("qkv_in_range", qkv.in_range, 3)
    packed = ops.concat(tuple(qkv.third(index)(x) for index in range(3)), 2)
    packed = ops.reshape(packed, (*x.shape[:2], 3, heads, head_width))
    return out_linear(flatten_from(attend(packed, max(head_width, 1) ** -0.5, mask), 2))


@fused(
    "--multi-transformer-int8-fuse",
    FusedKernel(
        "fused_multi_transformer_int8",
        gpu=(F32,),  # the float32 scales make the executor pick this kernel for any `x`
        needs={
            "layers of one shape": layers_are_alike,
            "N·H = E, and widths that are multiples of 64": _widths_suit_the_kernel,
            f"E ≠ {RACY_WIDTH}": lambda n: is_free_of_races(n["ln_scale"][0], n["ln_bias"][0]),
            "under pre-norm, E = 768 to 1792 in steps of 256, 3072 or 4096": lambda n: (
                not n["pre_layer_norm"] or n["out_linear_w"][0].shape[0] in _PRE_NORM_WIDTHS
            ),
            "one mask for all heads": _mask_is_shared,
            "constant ranges, the same for Q, K and V": _ranges_are_known,
            "weights that hold int8 values": lambda n: all(
                _holds_int8(weight) for name in _WEIGHTS for weight in n[name]
            ),
        },
        needs_ampere=True,  # for the one algorithm that it asks of cuBLASLt
        reads_weights=True,
        fixed=INFERENCE
        | {
            "act_method": "gelu",
            "quant_round_type": 0,
            "quant_max_bound": 127.0,
            "quant_min_bound": -128.0,
        },
        adapt=_int8_arguments,
        scratch_lists=lambda n: {"cache_kv_out": 1},
    ),
)
def fused_multi_transformer_int8(
    x: Tensor,
    ln_scale: Tensors,
    ln_bias: Tensors,
    qkv_w: Tensors,
    qkv_bias: Tensors,
    src_mask: Tensor | None,
    out_linear_w: Tensors,
    out_linear_bias: Tensors,
    ffn_ln_scale: Tensors,
    ffn_ln_bias: Tensors,
    ffn1_weight: Tensors,
    ffn1_bias: Tensors,
    ffn2_weight: Tensors,
    ffn2_bias: Tensors,
    qkv_out_scale: Tensors,
    out_linear_out_scale: Tensors,
    ffn1_out_scale: Tensors,
    ffn2_out_scale: Tensors,
    qkv_in_range: Tensors,
    out_linear_in_range: Tensors,
    ffn1_in_range: Tensors,
    ffn2_in_range: Tensors,
    pre_layer_norm: bool = True,
    epsilon: float = 1e-5,
) -> Tensor:
    """Attention and gelu feed-forward blocks in which each linear layer is quantised.

    Such a layer is `quantize_linear(x, in_range) @ weightᵀ * out_scale + bias`. Its weight is
    [out, in], of any dtype; `out_scale` is float32, shaped like the bias. For Q, K and V the weight
    is [3, N, H, E], the bias [3, N, H] and the range [3]. `src_mask` is added to the scores.
    """
    products = (
        (qkv_w, qkv_bias, qkv_in_range, qkv_out_scale),
        (out_linear_w, out_linear_bias, out_linear_in_range, out_linear_out_scale),
        (ffn1_weight, ffn1_bias, ffn1_in_range, ffn1_out_scale),
        (ffn2_weight, ffn2_bias, ffn2_in_range, ffn2_out_scale),
    )
    norms = ln_scale, ln_bias, ffn_ln_scale, ffn_ln_bias
    require_same_length("the lists", *norms, *(tensors for each in products for tensors in each))
    require_layout("x", x, None, None, None)

    def layer(x: Tensor, i: int) -> Tensor:
        qkv, out, up, down = (_Product(*(tensors[i] for tensors in each)) for each in products)
        for last in (out, down):
            require_layout("a block's last weight", last.weight, x.shape[2], None)

        def attention(x: Tensor) -> Tensor:
            return _attention(x, qkv, out, src_mask)

        def feedforward(x: Tensor) -> Tensor:
            return down(ops.gelu(up(x), False))

        x = residual_block(x, attention, ln_scale[i], ln_bias[i], epsilon, pre_layer_norm)
        return residual_block(
            x, feedforward, ffn_ln_scale[i], ffn_ln_bias[i], epsilon, pre_layer_norm
        )

    for index in range(len(qkv_w)):
        x = layer(x, index)
    return x
