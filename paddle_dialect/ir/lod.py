"""Which of a graph's values carry the LoD (sequence offsets) of which input.

Eager Paddle hangs a LoD on a tensor, and most ops pass on that of their first operand. Here the
offsets are an operand of the ops that need them, found by following that rule back to an input.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.checks import known_less
from paddlefx.paddle_dialect.ops.sequences import PoolType
from paddlefx.paddle_dialect.support.errors import Undecidable

_POOLING = {"sequence_pool", "fusion_seqpool_concat", "fusion_seqpool_cvm_concat"}
_WITHOUT_LOD = {
    *("sum", "prod", "max", "min", "amax", "amin", "all", "any", "mean", "logsumexp", "p_norm"),
    *("argmax", "argmin", "full_like", "isnan", "isinf", "isfinite", "shape64"),
    *("quantize_linear", "dequantize_linear"),
}


@dataclass(frozen=True)
class LodSource:
    """The LoD of `input`, less the `pooled` innermost levels."""

    input: Tensor
    pooled: int = 0

    is_expanded: bool = False
    """The input's sequences were single rows, and `sequence_expand` has repeated them."""

    parts: tuple["LodSource", ...] = ()
    """If there are any, `input` is no input but their rows, one part after another."""


def source_of(tensor: Tensor) -> LodSource | None:
    """Where the LoD of a tensor comes from, if it can have one."""
    source = LodSource(tensor)
    while (node := source.input.producer) is not None:
        if not node.operands or node.op.name in _WITHOUT_LOD:
            return None
        first = node.operands[0]
        if node.op is ops.concat and node["axis"] % first.ndim == 0:
            parts = [part for part in map(source_of, node["x"]) if part is not None]
            return replace(source, parts=tuple(parts)) if len(parts) == len(node["x"]) else None
        if node.op.name in _POOLING:
            source = replace(source, pooled=source.pooled + 1)
        elif node.op is ops.sequence_expand:
            source = replace(source, is_expanded=True)
        elif first.shape[:1] != source.input.shape[:1] or not first.ndim:
            return None
        source = replace(source, input=first)
    return source if source.input.ndim else None


def offsets_of(tensor: Tensor) -> Tensor:
    """Emit the op that gives a tensor's innermost offsets, unless the graph has it already."""
    source = source_of(tensor)
    if source is None or source.is_expanded or source.parts:
        raise Undecidable("these sequences' offsets are not those of any input")
    level = -1 - source.pooled
    for user in source.input.users:
        if user.op is ops.sequence_offsets and user["level"] == level:
            return user.result
    like = Tensor([tensor.graph.sizes.dimension()], DType.INT64)
    return ops.sequence_offsets(source.input, level, like=like)


def _sequence_pool(x: Tensor, is_test: bool, pooltype: PoolType, pad_value: float) -> Tensor:
    return ops.sequence_pool(x, offsets_of(x), pooltype, pad_value)


def _sequence_conv(
    x: Tensor,
    padding_data: Tensor | None,
    filter: Tensor,
    context_length: int,
    padding_trainable: bool = False,
    context_start: int = 0,
    context_stride: int = 1,
) -> Tensor:
    if padding_trainable or context_stride != 1:
        raise Undecidable("sequence_conv is compiled only with zero padding and a stride of 1")
    return ops.sequence_conv(x, offsets_of(x), filter, context_length, context_start)


def _sequence_expand(x: Tensor, y: Tensor, ref_level: int = -1) -> Tensor:
    if ref_level > 0:
        raise Undecidable("sequence_expand is compiled only for one level of offsets")
    return ops.sequence_expand(x, y, offsets_of(y))


def _gru(
    input: Tensor, h0: Tensor | None, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    without_is_test = options[:4]
    return ops.gru(input, offsets_of(input), h0, weight, bias, *without_is_test)


def _cvm(x: Tensor, cvm: Tensor, use_cvm: bool = True) -> Tensor:
    if known_less(cvm.numel, 2 * x.shape[0]):
        raise Undecidable("with fewer counts than rows, the gradient of cvm reads the LoD")
    return ops.cvm(x, cvm, use_cvm)


CAPTURES: dict[str, Callable[..., Tensor]] = {
    "sequence_pool": _sequence_pool,
    "sequence_conv": _sequence_conv,
    "sequence_expand": _sequence_expand,
    "gru": _gru,
    "cvm": _cvm,
}
"""How to emit the kernels that read a LoD. Each function has the kernel's own signature."""
