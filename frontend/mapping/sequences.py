"""The kernels that read a LoD. Their ops take the offsets as an operand instead."""

from collections.abc import Callable
from typing import Any

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.lod import source_of
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.checks import known_less
from paddlefx.paddle_dialect.ops.sequences import PoolType
from paddlefx.paddle_dialect.support.errors import Undecidable


def offsets_of(tensor: Tensor) -> Tensor:
    """Emit the op that gives a tensor's innermost offsets, unless the graph has it already."""
    source = source_of(tensor)
    if source is None or source.is_expanded or source.parts:
        raise Undecidable("these sequences' offsets are not those of any input")
    if reset := source.input.producer:
        if source.pooled:
            raise Undecidable("lod_reset is compiled only for one level of offsets")
        return reset.operands[1]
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


LOD_ADAPTERS: dict[str, Callable[..., Tensor]] = {
    "sequence_pool": _sequence_pool,
    "sequence_conv": _sequence_conv,
    "sequence_expand": _sequence_expand,
    "gru": _gru,
    "cvm": _cvm,
}
"""Each function has the kernel's own signature."""
