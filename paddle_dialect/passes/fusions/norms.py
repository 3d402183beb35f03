"""Fusions that end in a layer norm."""

from paddlefx.paddle_dialect import Node, Tensor, ops
from paddlefx.paddle_dialect.ops.checks import alike
from paddlefx.paddle_dialect.ops.composing import along, choose, reshaped, scalar
from paddlefx.paddle_dialect.passes.base import fusion
from paddlefx.paddle_dialect.passes.idioms.arithmetic import lies_along
from paddlefx.paddle_dialect.passes.idioms.layers import (
    Linear,
    Norm,
    layer_norm,
    linear,
    linear_relu,
)
from paddlefx.paddle_dialect.patterns import ANY, op, require, rule, terms, v


@rule(layer_norm(v.x + v.y).named("norm"))
def skip_layernorm(x: Tensor, y: Tensor, norm: Norm) -> Tensor:
    require(alike(x, y), "an addend broadcasts")
    return ops.skip_layernorm(x, y, norm.scale, norm.bias, norm.epsilon)


@rule(layer_norm((linear().named("fc") | linear_relu().named("fc")) + v.y).named("norm"))
def fused_fc_elementwise_layernorm(fc: Linear, y: Tensor, norm: Norm) -> Tensor:
    require(alike(y, Tensor(fc.shape, y.dtype)), "the addend broadcasts")
    operands = fc.input, fc.weight, y, fc.bias(), norm.scale, norm.bias
    return ops.fused_fc_elementwise_layernorm(*operands, y.ndim - 1, fc.activation, norm.epsilon)


_TOTAL = ((v.x + v.bias) + v.residual).node("total") | (v.x + v.residual).node("total")


@rule(layer_norm(_TOTAL).named("norm"))
def fused_bias_dropout_residual_layer_norm(
    x: Tensor, residual: Tensor, total: Node, norm: Norm, bias: Tensor | None = None
) -> dict[Tensor, Tensor]:
    require(alike(x, residual), "the residual broadcasts")
    if bias is not None:
        require(lies_along(bias, x.shape, -1), "the bias is not one value for each column")
        bias = reshaped(bias, x.shape[-1:])
    results = ops.fused_bias_dropout_residual_layer_norm(
        x, residual, bias, norm.scale, norm.bias, norm.epsilon
    )
    return dict(zip((norm.result, total.result), results, strict=True))


@rule(layer_norm(terms(op.embedding(v.ids, v.tables, v.paddings, ANY))).named("norm"))
def fused_embedding_eltwise_layernorm(
    ids: tuple[Tensor, ...], tables: tuple[Tensor, ...], paddings: tuple[int, ...], norm: Norm
) -> Tensor:
    tables = tuple(map(_with_zero_row, tables, paddings))
    return ops.fused_embedding_eltwise_layernorm(ids, tables, norm.bias, norm.scale, norm.epsilon)


def _with_zero_row(table: Tensor, padding_idx: int) -> Tensor:
    """The kernel knows no padding index, so the table has to hold the zeros."""
    if padding_idx == -1:
        return table
    rows = along(ops.arange(0, table.shape[0]), 0, 2)
    return choose(ops.not_equal(rows, scalar(padding_idx, rows)), table, 0)


PASSES = (
    fusion("skip-layernorm-fuse", "layer_norm(x + y)", skip_layernorm),
    fusion(
        "fc-elementwise-layernorm-fuse", "layer_norm(linear(x) + y)", fused_fc_elementwise_layernorm
    ),
    fusion(
        "preln-residual-bias-fuse",
        "layer_norm(residual + (x + bias)); the bias is optional, and the sum may be used again",
        fused_bias_dropout_residual_layer_norm,
    ),
    fusion(
        "embedding-eltwise-layernorm-fuse",
        "layer_norm of a sum of embeddings",
        fused_embedding_eltwise_layernorm,
    ),
)
