"""A whole stack of decoder layers as one op."""

from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.fused.attention import fused_attention, fused_feedforward
from paddlefx.paddle_dialect.ops.fused.declaration import BF16, F16, FusedKernel, fused
from paddlefx.paddle_dialect.ops.fused.parts import (
    RACY_WIDTH,
    Tensors,
    is_at_most,
    is_free_of_races,
    is_multiple,
    norm_parameter,
    require_layout,
    require_same_length,
)

INFERENCE = {
    "dropout_rate": 0.0,
    "is_test": True,
    "dropout_implementation": "upscale_in_train",
    "trans_qkvw": True,
    "ring_id": -1,
}


def layers_are_alike(node: Node) -> bool:
    lists = [value for value in node.arguments.values() if isinstance(value, tuple)]
    return all(len({tensor.shape for tensor in tensors}) == 1 for tensors in lists)


def norm_parameters(node: Node, *names: str) -> Arguments:
    return {name: tuple(norm_parameter(v, node["x"]) for v in node[name]) for name in names}


def _heads_suit_flash_attention(node: Node) -> bool:
    head_width = node["qkv_weights"][0].shape[2]
    return is_multiple(head_width, 8) and is_at_most(head_width, 256)


def _stack_arguments(node: Node) -> Arguments:
    batch, length, _ = node["x"].shape
    norms = norm_parameters(node, "ln_scales", "ln_biases", "ffn_ln_scales", "ffn_ln_biases")
    # Without the lengths, the kernel reads them from a buffer that holds only one.
    return node.arguments | norms | {"seq_lengths": ops.full((batch,), length, DType.INT32)}


@fused(
    "--multi-transformer-fuse",
    FusedKernel(
        "fused_multi_transformer_",
        gpu=(F16, BF16),
        needs={
            "layers of one shape": layers_are_alike,
            "gelu": lambda n: n["act_method"] == "gelu",
            "N·H = E": lambda n: n["out_linear_weights"][0].shape[0] == n["x"].shape[2],
            "H a multiple of 8, up to 256": _heads_suit_flash_attention,
            f"E ≠ {RACY_WIDTH}": lambda n: is_free_of_races(n["ln_scales"][0], n["ln_biases"][0]),
        },
        needs_ampere=True,  # for flash attention
        fixed=INFERENCE
        | {
            "residual_alpha": 1.0,
            "rotary_emb_dims": 0,
            "norm_type": "layernorm",
            "use_neox_rotary_style": False,
            "gqa_group_size": -1,
        },
        adapt=_stack_arguments,
        absent_results=("cache_kv_outs",),
    ),
)
def fused_multi_transformer(
    x: Tensor,
    ln_scales: Tensors,
    ln_biases: Tensors,
    qkv_weights: Tensors,
    qkv_biases: Tensors,
    out_linear_weights: Tensors,
    out_linear_biases: Tensors,
    ffn_ln_scales: Tensors,
    ffn_ln_biases: Tensors,
    ffn1_weights: Tensors,
    ffn1_biases: Tensors,
    ffn2_weights: Tensors,
    ffn2_biases: Tensors,
    pre_layer_norm: bool = True,
    epsilon: float = 1e-5,
    act_method: Literal["relu", "gelu"] = "gelu",
) -> Tensor:
    """`fused_attention` and then `fused_feedforward`, for each entry of the lists.

    Attention is always causal: the kernel ignores a mask, so the op has none.
    """
    attention = ln_scales, ln_biases, qkv_weights, qkv_biases, out_linear_weights, out_linear_biases
    feedforward = ffn1_weights, ffn1_biases, ffn2_weights, ffn2_biases, ffn_ln_scales, ffn_ln_biases
    require_same_length("the lists", *attention, *feedforward)
    require_layout("x", x, None, None, None)
    causal = ops.triu(ops.full((x.shape[1], x.shape[1]), float("-inf"), x.dtype), 1)
    for layer in range(len(qkv_weights)):
        scale, bias, qkv, qkv_bias, out, out_bias = (tensors[layer] for tensors in attention)
        x = fused_attention(
            x, scale, bias, qkv, qkv_bias, causal, out, out_bias, pre_layer_norm, epsilon
        )
        up, up_bias, down, down_bias, scale, bias = (tensors[layer] for tensors in feedforward)
        x = fused_feedforward(
            x, up, up_bias, down, down_bias, scale, bias, pre_layer_norm, epsilon, act_method
        )
    return x
