"""Fused ops on sequences: rows of a matrix, divided by `offsets`."""

from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.definition import traits
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.fused.declaration import F32, F64, FusedKernel, fused
from paddlefx.paddle_dialect.ops.fused.linear import fc
from paddlefx.paddle_dialect.ops.fused.parts import Tensors, require_layout, require_same_length
from paddlefx.paddle_dialect.ops.sequences import GateActivation, PoolType


def _bias_as_a_weight(node: Node) -> Arguments:
    """Paddle's eager binding cannot pass the bias, so it multiplies a column of ones."""
    arguments = node.arguments
    x, bias = arguments["x"], arguments.pop("bias")
    del arguments["h0"]
    if bias is not None:
        arguments["x"] = ops.concat((x, ops.full((x.shape[0], 1), 1, x.dtype)), 1)
        arguments["weight_x"] = ops.concat((node["weight_x"], bias), 0)
    return arguments


@fused(
    "--fc-gru-fuse",
    FusedKernel(
        "fusion_gru",
        cpu=(F32, F64),
        needs={
            "no `h0`": lambda n: n["h0"] is None,
            "no `origin_mode`": lambda n: not n["origin_mode"],
        },
        nan_shows_in=lambda n: "operands",  # its activations turn NaN into a number
        fixed={"use_seq": True},
        adapt=_bias_as_a_weight,
        returns=("hidden",),
    ),
)
def fusion_gru(
    x: Tensor,
    offsets: Tensor,
    h0: Tensor | None,
    weight_x: Tensor,
    weight_h: Tensor,
    bias: Tensor | None = None,
    activation: GateActivation = "tanh",
    gate_activation: GateActivation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> Tensor:
    """`gru(x @ weight_x)`."""
    require_layout("x", x, None, None)
    options = activation, gate_activation, is_reverse, origin_mode
    return ops.gru(fc(x, weight_x), offsets, h0, weight_h, bias, *options)


def _window_covers_its_row(node: Node) -> bool:
    return bool(-node["context_length"] < node["context_start"] <= 0)


@fused(
    "--seqconv-eltadd-relu-fuse",
    FusedKernel(
        "fusion_seqconv_eltadd_relu",
        cpu=(F32,),
        needs={"a window that covers its own row": _window_covers_its_row},
        nan_shows_in=lambda n: "result",
        fixed={"context_stride": 1},
        adapt=lambda n: n.arguments | {"bias": ops.reshape(n["bias"], (1, *n["bias"].shape))},
    ),
)
def fusion_seqconv_eltadd_relu(
    x: Tensor,
    offsets: Tensor,
    filter: Tensor,
    bias: Tensor,
    context_length: int,
    context_start: int = 0,
) -> Tensor:
    """`relu(sequence_conv(x, filter) + bias)`, with a vector as the bias."""
    convolved = ops.sequence_conv(x, offsets, filter, context_length, context_start)
    require_layout("bias", bias, convolved.shape[1])
    return ops.relu(convolved + bias)


@fused("--seq-concat-fc-fuse", FusedKernel("fusion_seqexpand_concat_fc"))
def fusion_seqexpand_concat_fc(
    x: Tensors,
    offsets: Tensor,
    fc_weight: Tensor,
    fc_bias: Tensor | None = None,
    fc_activation: Literal["identity", "relu", "sigmoid", "tanh"] = "identity",
) -> Tensor:
    """`act(fc(...))` of the first input's rows, each joined with its sequence's row of the others.

    Paddle 3.3 no longer has the kernel, so this op always runs as its decomposition.
    """
    require_same_length("'x'", x)
    require_layout("x", x[0], None, None)
    spread = [ops.sequence_expand(other, x[0], offsets) for other in x[1:]]
    joined = ops.concat((x[0], *spread), 1)
    if fc_activation in ("identity", "relu"):
        return fc(joined, fc_weight, fc_bias, 1, "relu" if fc_activation == "relu" else "")
    out = fc(joined, fc_weight, fc_bias)
    return ops.sigmoid(out) if fc_activation == "sigmoid" else ops.tanh(out)


_POOLING = {
    "SUM, AVERAGE or SQRT": lambda n: n["pooltype"] in ("SUM", "AVERAGE", "SQRT"),
    "inputs of one width": lambda n: len({x.shape[1] for x in n["x"]}) == 1,
}


def _pooled(x: Tensors, offsets: Tensors, pooltype: PoolType) -> Tensors:
    require_same_length("'x' and 'offsets'", x, offsets)
    for rows in x:
        require_layout("x", rows, None, None)
    return tuple(ops.sequence_pool(*pair, pooltype) for pair in zip(x, offsets, strict=True))


@traits(Trait.POOLS_LOD)
@fused(
    "--seqpool-concat-fuse",
    FusedKernel("fusion_seqpool_concat", cpu=(F32, F64), needs=_POOLING, fixed={"axis": 1}),
)
def fusion_seqpool_concat(x: Tensors, offsets: Tensors, pooltype: PoolType = "SUM") -> Tensor:
    """`sequence_pool` of each input, side by side. An empty sequence gives zeros."""
    return ops.concat(_pooled(x, offsets, pooltype), 1)


@traits(Trait.POOLS_LOD)
@fused(
    "--seqpool-cvm-concat-fuse",
    FusedKernel(
        "fusion_seqpool_cvm_concat",
        cpu=(F32, F64),
        needs=_POOLING | {"`use_cvm`": lambda n: n["use_cvm"]},
        fixed={"axis": 1},
    ),
)
def fusion_seqpool_cvm_concat(
    x: Tensors, offsets: Tensors, cvm: Tensor, pooltype: PoolType = "SUM", use_cvm: bool = True
) -> Tensor:
    """`cvm(sequence_pool(...))` of each input, side by side."""
    return ops.concat(tuple(ops.cvm(p, cvm, use_cvm) for p in _pooled(x, offsets, pooltype)), 1)
