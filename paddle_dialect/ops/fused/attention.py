"""Fused attention, and the two halves of a transformer layer.

B is the batch, S the length, E the model's width, N the number of heads and H a head's width.
"""

import math
from collections.abc import Callable
from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.composing import expanded
from paddlefx.paddle_dialect.ops.fused.declaration import F16, F32, F64, FusedKernel, fused
from paddlefx.paddle_dialect.ops.fused.linear import fc
from paddlefx.paddle_dialect.ops.fused.parts import (
    RACY_WIDTH,
    flatten_from,
    is_free_of_races,
    norm_parameter,
    normalize,
    require_layout,
)
from paddlefx.paddle_dialect.support.errors import require

_NO_RACE = {
    f"E ≠ {RACY_WIDTH} under post-norm": lambda n: (
        n["pre_layer_norm"] or is_free_of_races(n["ln_scale"], n["ln_bias"])
    )
}


def attend(packed: Tensor, alpha: float, mask: Tensor | None = None) -> Tensor:
    """`softmax(alpha * Q @ Kᵀ + mask) @ V`, from [B, S, 3, N, H] to [B, S, N, H]."""
    require(mask is None or mask.ndim <= 4, "a mask must have rank 4 or less")
    by_head = ops.transpose(packed, (2, 0, 3, 1, 4))
    query, key, value = (ops.slice(by_head, (0,), (i,), (i + 1,), (), (0,)) for i in range(3))
    scores = ops.matmul(query * alpha, key, False, True)
    weights = ops.softmax(scores if mask is None else scores + mask, -1)
    return ops.transpose(weights @ value, (0, 2, 1, 3))


def residual_block(
    x: Tensor,
    branch: Callable[[Tensor], Tensor],
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    pre_layer_norm: bool,
) -> Tensor:
    if pre_layer_norm:
        return x + branch(normalize(x, scale, bias, epsilon))
    return normalize(x + branch(x), scale, bias, epsilon)


@fused(
    "--self-attention-fuse",
    FusedKernel(
        "self_dp_attention",
        cpu=(F32,),  # the float64 kernel computes in float32
        needs={"`alpha` > 0": lambda n: n["alpha"] > 0},  # it scales the rows' maxima by alpha
        needs_avx512=True,
        nan_shows_in=lambda n: "operands",  # its exp clamps
    ),
)
def self_dp_attention(x: Tensor, alpha: float = 1.0, head_number: int = 1) -> Tensor:
    """Attention without a mask, from packed Q, K and V of shape [B, S, 3, N, H] to [B, S, N, H]."""
    require_layout("x", x, None, None, 3, head_number, None)
    return attend(x, alpha)


def _heads_fit_a_block(node: Node) -> bool:
    """One CUDA block of 1024 threads moves all the heads, each thread up to four numbers."""
    width, heads = node["w"].shape[2], node["head_number"]
    widest = 4 if node.result.dtype is F32 else 2
    return isinstance(width, int) and width <= 1024 * math.gcd(width // heads, heads, widest)


def _with_full_mask(node: Node) -> Arguments:
    """The kernel guesses a mask's shape from its size, so only the full one is safe."""
    input, mask = node["input"], node["bias_qk"]
    batch, length, _ = node.result.shape
    shape = batch, node["head_number"], length, length
    return node.arguments | {
        "input": expanded(input, node.result.shape),
        "bias_qk": ops.full(shape, 0, input.dtype) if mask is None else expanded(mask, shape),
    }


@fused(
    "--multihead-matmul-fuse",
    FusedKernel(
        "multihead_matmul",
        gpu=(F16, F32),
        needs={
            "N·H = E": lambda n: n["w"].shape[0] == n["w"].shape[2],
            "two heads or more": lambda n: n["head_number"] >= 2,
            "N·H ≤ 1024 (2048 if both are even; 4096 in float32 if 4 divides both)": (
                _heads_fit_a_block
            ),
        },
        grid_batch=lambda n: n.result.shape[0],
        hazard="a row that is masked throughout by less than -1e20 gives NaN or zeros",
        fixed={"transpose_q": False, "transpose_k": True, "transpose_v": False},
        adapt=_with_full_mask,
    ),
)
def multihead_matmul(
    input: Tensor,
    w: Tensor,
    bias: Tensor,
    bias_qk: Tensor | None = None,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Tensor:
    """Project [B, S, E] by `w` [E, 3, N·H] and `bias` [3, N·H], then attend under `bias_qk`."""
    require_layout("input", input, None, None, None)
    batch, length, width = input.shape
    require_layout("w", w, width, 3, None)
    require_layout("bias", bias, 3, w.shape[2])
    require(head_number > 0 and not w.shape[2] % head_number, "the heads must be equally wide")
    packed = fc(input, flatten_from(w, 1), flatten_from(bias, 0), 2)
    packed = ops.reshape(packed, (batch, length, 3, head_number, w.shape[2] // head_number))
    return flatten_from(attend(packed, alpha, bias_qk), 2)


def _attention_arguments(node: Node) -> Arguments:
    x, mask, arguments = node["x"], node["src_mask"], node.arguments
    # The kernel has one norm for before the block, and another for after it.
    suffix = "" if node["pre_layer_norm"] else "_2"
    for name in ("ln_scale", "ln_bias"):
        arguments[name + suffix] = norm_parameter(arguments.pop(name), x)
    return arguments | {
        "x": expanded(x, node.result.shape),
        "src_mask": mask and ops.reshape(mask, (1,) * (4 - mask.ndim) + mask.shape),
        "num_heads": node["qkv_weight"].shape[1],
        "ln_epsilon": node["epsilon"],
    }


@fused(
    "--attention-fuse",
    FusedKernel(
        "fused_attention",
        gpu=(F16, F32, F64),
        needs={"N·H = E": lambda n: n["out_linear_weight"].shape[0] == n["x"].shape[2], **_NO_RACE},
        fixed={
            "transpose_qkv_wb": False,
            "attn_dropout_rate": 0.0,
            "is_test": True,
            "attn_dropout_fix_seed": True,
            "attn_dropout_seed": 0,
            "attn_dropout_implementation": "upscale_in_train",
            "dropout_rate": 0.0,
            "dropout_fix_seed": True,
            "dropout_seed": 0,
            "dropout_implementation": "upscale_in_train",
            "add_residual": True,
            "ring_id": -1,
        },
        adapt=_attention_arguments,
    ),
)
def fused_attention(
    x: Tensor,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    qkv_weight: Tensor,
    qkv_bias: Tensor | None,
    src_mask: Tensor | None,
    out_linear_weight: Tensor,
    out_linear_bias: Tensor | None,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
) -> Tensor:
    """`x + attention(norm(x))` under `pre_layer_norm`, or else `norm(x + attention(x))`.

    `qkv_weight` is [3, N, H, E], `qkv_bias` [3, N, H] and `out_linear_weight` [N·H, E]. Scores are
    scaled by 1/√H, and `src_mask` is added to them.
    """
    require_layout("x", x, None, None, None)
    batch, length, width = x.shape
    require_layout("qkv_weight", qkv_weight, 3, None, None, width)
    _, heads, head_width, _ = qkv_weight.static_shape
    require(head_width > 0, "a head must not be empty")
    require_layout("qkv_bias", qkv_bias, 3, heads, head_width)
    require_layout("out_linear_weight", out_linear_weight, heads * head_width, width)

    def attention(x: Tensor) -> Tensor:
        weight = ops.transpose(ops.reshape(qkv_weight, (3 * heads * head_width, width)), (1, 0))
        packed = fc(x, weight, qkv_bias and flatten_from(qkv_bias, 0), 2)
        packed = ops.reshape(packed, (batch, length, 3, heads, head_width))
        context = flatten_from(attend(packed, head_width**-0.5, src_mask), 2)
        return fc(context, out_linear_weight, out_linear_bias, 2)

    return residual_block(x, attention, ln_scale, ln_bias, epsilon, pre_layer_norm)


def _feedforward_arguments(node: Node) -> Arguments:
    arguments = node.arguments
    norm = "ln1" if node["pre_layer_norm"] else "ln2"
    for part in ("scale", "bias"):
        arguments[f"{norm}_{part}"] = norm_parameter(arguments.pop(f"ln_{part}"), node["x"])
    arguments["ln1_epsilon"] = arguments["ln2_epsilon"] = arguments.pop("epsilon")
    return arguments


@fused(
    "--feedforward-fuse",
    FusedKernel(
        "fused_feedforward",
        gpu=(F16, F32, F64),
        needs={"rank 3": lambda n: n["x"].ndim == 3, **_NO_RACE},  # it counts no rows in a matrix
        fixed={
            "dropout1_prob": 0.0,
            "dropout2_prob": 0.0,
            "dropout1_implementation": "upscale_in_train",
            "dropout2_implementation": "upscale_in_train",
            "is_test": True,
            "dropout1_fix_seed": True,
            "dropout2_fix_seed": True,
            "dropout1_seed_val": 0,
            "dropout2_seed_val": 0,
            "add_residual": True,
            "ring_id": -1,
        },
        adapt=_feedforward_arguments,
    ),
)
def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear1_bias: Tensor | None,
    linear2_weight: Tensor,
    linear2_bias: Tensor | None,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    act_method: Literal["relu", "gelu"] = "relu",
) -> Tensor:
    """`x + ffn(norm(x))` under `pre_layer_norm`, or else `norm(x + ffn(x))`. gelu is exact."""
    require_layout("linear2_weight", linear2_weight, None, *x.shape[-1:])

    def feedforward(x: Tensor) -> Tensor:
        if act_method == "relu":
            hidden = fc(x, linear1_weight, linear1_bias, x.ndim - 1, "relu")
        else:
            hidden = ops.gelu(fc(x, linear1_weight, linear1_bias, x.ndim - 1), False)
        return fc(hidden, linear2_weight, linear2_bias, x.ndim - 1)

    return residual_block(x, feedforward, ln_scale, ln_bias, epsilon, pre_layer_norm)
