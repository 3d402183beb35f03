"""Fused matrix products."""

from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.fused.declaration import F16, F32, F64, FusedKernel, fused
from paddlefx.paddle_dialect.ops.fused.parts import (
    Tensors,
    affine,
    flatten_from,
    require_same_length,
)


def _has_half2_relu(node: Node) -> bool:
    """Before Ampere, the relu of a pair of halves has its comparison reversed."""
    width = node["w"].shape[1]
    is_odd = isinstance(width, int) and width % 2 == 1
    return node["activation_type"] == "relu" and node.result.dtype is F16 and not is_odd


@fused(
    "--fc-fuse",
    FusedKernel(
        "fc",
        cpu=(F32, F64),
        gpu=(F16, F32, F64),
        needs={
            "`in_num_col_dims` ≥ 1": lambda n: n["in_num_col_dims"] >= 1,
            "a bias before relu": lambda n: n["bias"] is not None or not n["activation_type"],
        },
        wrong_before_ampere={"relu in float16 at an even width": _has_half2_relu},
        nan_shows_in=lambda n: "result" if n["activation_type"] else None,
        fixed={"padding_weights": False},
    ),
)
def fc(
    input: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
) -> Tensor:
    """`act(input @ w + bias)`, with the dimensions from `in_num_col_dims` on as one."""
    out = affine(flatten_from(input, in_num_col_dims), w, bias)
    return ops.relu(out) if activation_type else out


@fused(
    "--repeated-fc-relu-fuse",
    FusedKernel(
        "fusion_repeated_fc_relu",
        cpu=(F32, F64),
        needs={
            "rank 2": lambda n: n["x"].ndim == 2,
            "two layers or more": lambda n: len(n["w"]) >= 2,
        },
        nan_shows_in=lambda n: "result",
        scratch_lists=lambda n: {"relu_out": len(n["w"]) - 1},
    ),
)
def fusion_repeated_fc_relu(x: Tensor, w: Tensors, bias: Tensors) -> Tensor:
    """`relu(x @ w + bias)`, layer after layer."""
    require_same_length("'w' and 'bias'", w, bias)
    for layer_weight, layer_bias in zip(w, bias, strict=True):
        x = fc(x, layer_weight, layer_bias, x.ndim - 1, "relu")
    return x


@fused(
    "--squared-mat-sub-fuse",
    FusedKernel(
        "fusion_squared_mat_sub",
        cpu=(F32, F64),
        needs={"rank 2": lambda n: n["x"].ndim == n["y"].ndim == 2},
    ),
)
def fusion_squared_mat_sub(x: Tensor, y: Tensor, scalar: float = 1.0) -> Tensor:
    """`scalar * ((x @ y)² - x² @ y²)`, the second-order term of a factorisation machine."""
    product = x @ y
    return (product * product - (x * x) @ (y * y)) * scalar
