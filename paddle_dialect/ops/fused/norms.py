"""Fused ops that end in a layer norm."""

from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.composing import expanded
from paddlefx.paddle_dialect.ops.fused.declaration import F16, F32, F64, FusedKernel, fused
from paddlefx.paddle_dialect.ops.fused.linear import fc
from paddlefx.paddle_dialect.ops.fused.parts import (
    RACY_WIDTH,
    Tensors,
    have_one_dtype,
    is_free_of_races,
    norm_parameter,
    normalize,
    or_filled,
    require_layout,
    require_same_length,
)

_ONE_DTYPE = {"one float dtype": lambda n: have_one_dtype(n.operands)}
_LAST_AXIS = {"the last axis": lambda n: n["begin_norm_axis"] in (-1, n.result.ndim - 1)}
_SMALL_EPSILON = {"`epsilon` ≤ 0.001": lambda n: 0 <= n["epsilon"] <= 1e-3}
_EPSILON_IN_DTYPE = {
    "an `epsilon` that the dtype can hold": lambda n: (
        n["epsilon"] == 0 or n.result.dtype.numpy.type(n["epsilon"]) > 0
    )
}
_LOOSE_STATISTICS = (
    "a row whose mean is far above its deviation gives large errors or NaN, "
    "and in float16 a row of values over 256 gives zeros"
)


def _full_size(node: Node, *names: str) -> Arguments:
    return {name: expanded(node[name], node.result.shape) for name in names}


def _scale_and_bias(node: Node) -> Arguments:
    scale, bias = or_filled(node["scale"], 1, node.result), or_filled(node["bias"], 0, node.result)
    return {"scale": scale, "bias": bias}


def _skip_arguments(node: Node) -> Arguments:
    changes = _full_size(node, "x", "y") | _scale_and_bias(node) | {"begin_norm_axis": 2}
    return node.arguments | changes


@fused(
    "--skip-layernorm-fuse",
    FusedKernel(
        "skip_layernorm",
        gpu=(F16, F32),
        needs={
            "rank 3": lambda n: n.result.ndim == 3,
            **_LAST_AXIS,
            **_ONE_DTYPE,
            **_EPSILON_IN_DTYPE,
        },
        hazard=_LOOSE_STATISTICS,
        adapt=_skip_arguments,
    ),
)
def skip_layernorm(
    x: Tensor,
    y: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> Tensor:
    """`layer_norm(x + y)`."""
    return normalize(x + y, scale, bias, epsilon, begin_norm_axis)


def _product_is_full_size(node: Node) -> bool:
    return fc(node["x"], node["w"], None, node["x_num_col_dims"]).shape == node.result.shape


@fused(
    "--fc-elementwise-layernorm-fuse",
    FusedKernel(
        "fused_fc_elementwise_layernorm",
        gpu=(F16, F32, F64),
        needs={
            "`x_num_col_dims` ≥ 1": lambda n: n["x_num_col_dims"] >= 1,
            "`y` no larger than the product": _product_is_full_size,
            **_LAST_AXIS,
            **_ONE_DTYPE,
            **_SMALL_EPSILON,
        },
        hazard=_LOOSE_STATISTICS,
        adapt=lambda n: n.arguments | _full_size(n, "y") | {"begin_norm_axis": n.result.ndim - 1},
    ),
)
def fused_fc_elementwise_layernorm(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    bias0: Tensor | None = None,
    scale: Tensor | None = None,
    bias1: Tensor | None = None,
    x_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> Tensor:
    """`layer_norm(fc(x, w, bias0) + y)`, with `scale` and `bias1` as the norm's own."""
    product = fc(x, w, bias0, x_num_col_dims, activation_type)
    return skip_layernorm(product, y, scale, bias1, epsilon, begin_norm_axis)


def _residual_arguments(node: Node) -> Arguments:
    norm = {name: norm_parameter(node[name], node.result) for name in ("ln_scale", "ln_bias")}
    return node.arguments | _full_size(node, "x", "residual") | norm


@fused(
    "--preln-residual-bias-fuse",
    FusedKernel(
        "fused_bias_dropout_residual_layer_norm",
        gpu=(F16, F32, F64),
        needs={
            "`x` as wide as the result": lambda n: n["x"].shape[-1:] == n.result.shape[-1:],
            f"E ≠ {RACY_WIDTH}": lambda n: is_free_of_races(n["ln_scale"], n["ln_bias"]),
        },
        fixed={
            "dropout_rate": 0.0,
            "is_test": True,
            "dropout_fix_seed": True,
            "dropout_seed": 0,
            "dropout_implementation": "upscale_in_train",
        },
        adapt=_residual_arguments,
        returns=("y", "bias_dropout_residual_out"),
    ),
)
def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    ln_epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """`layer_norm(residual + (x + bias))` over the last axis, and the sum itself."""
    require_layout("bias", bias, *x.shape[-1:])
    total = residual + (x if bias is None else x + bias)
    return normalize(total, ln_scale, ln_bias, ln_epsilon), total


def _checked(ids: Tensor, table: Tensor) -> Tensor:
    """The same ids, looked up in a table of themselves: the fused kernel checks no bounds."""
    rows = table.shape[0]
    identity = ops.reshape(ops.arange(0, rows, 1, F64), (rows, 1))
    return ops.reshape(ops.cast(ops.embedding(ids, identity), DType.INT64), ids.shape)


def _embedding_arguments(node: Node) -> Arguments:
    ids = [
        expanded(_checked(some, table), node.result.shape[:-1])
        for some, table in zip(node["ids"], node["embs"], strict=True)
    ]
    return node.arguments | _scale_and_bias(node) | {"ids": tuple(ids)}


@fused(
    "--embedding-eltwise-layernorm-fuse",
    FusedKernel(
        "fused_embedding_eltwise_layernorm",
        gpu=(F16, F32),
        needs={
            "ids that broadcast to rank 2": lambda n: n.result.ndim == 3,
            "two tables or more": lambda n: len(n["embs"]) >= 2,
            **_ONE_DTYPE,
            **_SMALL_EPSILON,
            **_EPSILON_IN_DTYPE,
        },
        grid_batch=lambda n: n.result.shape[0],
        hazard=_LOOSE_STATISTICS,
        adapt=_embedding_arguments,
    ),
)
def fused_embedding_eltwise_layernorm(
    ids: Tensors,
    embs: Tensors,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """`layer_norm(embs[0][ids[0]] + embs[1][ids[1]] + ...)`. The bias comes before the scale."""
    require_same_length("'ids' and 'embs'", ids, embs)
    total = ops.embedding(ids[0], embs[0])
    for some, table in zip(ids[1:], embs[1:], strict=True):
        require_layout("embs", table, None, total.shape[-1])
        total = total + ops.embedding(some, table)
    return normalize(total, scale, bias, epsilon)
