"""Which of a graph's values carry the LoD (sequence offsets) of which input.

Eager Paddle hangs a LoD on a tensor, and most ops pass on that of their first operand. Here the
offsets are an operand of the ops that need them, found by following that rule back to an input.
"""

from dataclasses import dataclass, replace

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait


@dataclass(frozen=True)
class LodSource:
    """The LoD of `input`, less the `pooled` innermost levels. It may be a result of `lod_reset`."""

    input: Tensor
    pooled: int = 0

    is_expanded: bool = False
    """The input's sequences were single rows, and `sequence_expand` has repeated them."""

    parts: tuple["LodSource", ...] = ()
    """If there are any, `input` is no input but their rows, one part after another."""


def source_of(tensor: Tensor) -> LodSource | None:
    """Where the LoD of a tensor comes from, if it can have one."""
    source = LodSource(tensor)
    while (node := source.input.producer) is not None and node.op is not ops.lod_reset:
        if not node.operands or Trait.DROPS_LOD in node.op.traits:
            return None
        first = node.operands[0]
        if node.op is ops.concat and node["axis"] % first.ndim == 0:
            parts = [part for part in map(source_of, node["x"]) if part is not None]
            return replace(source, parts=tuple(parts)) if len(parts) == len(node["x"]) else None
        if Trait.POOLS_LOD in node.op.traits:
            source = replace(source, pooled=source.pooled + 1)
        elif node.op is ops.sequence_expand:
            source = replace(source, is_expanded=True)
        elif first.shape[:1] != source.input.shape[:1] or not first.ndim:
            return None
        source = replace(source, input=first)
    return source if source.input.ndim else None
