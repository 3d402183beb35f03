"""Fusions on batches of sequences."""

from typing import Any

from paddlefx.paddle_dialect import Node, Tensor, ops
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.ops.sequences import PoolType
from paddlefx.paddle_dialect.passes.base import fusion
from paddlefx.paddle_dialect.passes.idioms.arithmetic import lies_along
from paddlefx.paddle_dialect.passes.idioms.layers import Linear, linear, linear_relu
from paddlefx.paddle_dialect.patterns import ANY, each, headed, op, require, rule, v


@rule(op.gru(linear().named("layer"), ...).node("gru"))
def fusion_gru(layer: Linear, gru: Node) -> Tensor:
    options = gru.arguments
    del options["input"]
    recurrent, bias = options.pop("weight"), options.pop("bias")
    if layer.addend is not None:
        addend = reshaped(layer.addend, (1, layer.shape[-1]))
        bias = bias + addend if bias else addend
    return ops.fusion_gru(
        layer.input, weight_x=layer.weight, weight_h=recurrent, bias=bias, **options
    )


@rule(op.relu(op.sequence_conv(...).node("conv") + v.bias))
def fusion_seqconv_eltadd_relu(conv: Node, bias: Tensor) -> Tensor:
    require(lies_along(bias, conv.result.shape, 1), "the bias is not one value for each column")
    return ops.fusion_seqconv_eltadd_relu(bias=reshaped(bias, (bias.numel,)), **conv.arguments)


_JOINED = op.concat(headed(v.rows, each(op.sequence_expand(v.contexts, ANY, v.offsets))), v.axis)
_LAYER = linear(_JOINED).named("layer")


@rule(
    op.sigmoid(_LAYER).node("activation")
    | op.tanh(_LAYER).node("activation")
    | linear_relu(_JOINED).named("layer")
    | _LAYER
)
def fusion_seqexpand_concat_fc(
    rows: Tensor,
    contexts: tuple[Tensor, ...],
    offsets: tuple[Tensor, ...],
    axis: int,
    layer: Linear,
    activation: Node | None = None,
) -> Tensor:
    require(axis in (1, -1), "the concat is not of columns")
    require(len(set(offsets)) == 1, "the inputs are spread over different sequences")
    name: Any = activation.op.name if activation else layer.activation or "identity"
    return ops.fusion_seqexpand_concat_fc(
        (rows, *contexts), offsets[0], layer.weight, layer.bias(), name
    )


_POOL = op.sequence_pool(v.x, v.offsets, v.pooltypes)


def _common_pooltype(pooltypes: tuple[PoolType, ...], axis: int) -> PoolType:
    require(axis in (1, -1), "the concat is not of columns")
    require(len(set(pooltypes)) == 1, "the inputs are pooled differently")
    require(pooltypes[0] in ("SUM", "AVERAGE", "SQRT"), f"the kernel has no {pooltypes[0]} pooling")
    return pooltypes[0]


@rule(op.concat(each(_POOL), v.axis))
def fusion_seqpool_concat(
    x: tuple[Tensor, ...], offsets: tuple[Tensor, ...], pooltypes: tuple[PoolType, ...], axis: int
) -> Tensor:
    return ops.fusion_seqpool_concat(x, offsets, _common_pooltype(pooltypes, axis))


@rule(op.concat(each(op.cvm(_POOL, v.clicks)), v.axis))
def fusion_seqpool_cvm_concat(
    x: tuple[Tensor, ...],
    offsets: tuple[Tensor, ...],
    pooltypes: tuple[PoolType, ...],
    clicks: tuple[Tensor, ...],
    axis: int,
) -> Tensor:
    require(len(set(clicks)) == 1, "the inputs have different click counts")
    return ops.fusion_seqpool_cvm_concat(x, offsets, clicks[0], _common_pooltype(pooltypes, axis))


PASSES = (
    fusion("fc-gru-fuse", "a GRU over sequences and its input projection", fusion_gru),
    fusion("seqconv-eltadd-relu-fuse", "sequence_conv, bias and relu", fusion_seqconv_eltadd_relu),
    fusion(
        "seq-concat-fc-fuse",
        "sequence_expand, concat and a linear layer",
        fusion_seqexpand_concat_fc,
    ),
    fusion("seqpool-concat-fuse", "concat of pooled sequences", fusion_seqpool_concat),
    fusion(
        "seqpool-cvm-concat-fuse", "concat of pooled sequences after cvm", fusion_seqpool_cvm_concat
    ),
)
