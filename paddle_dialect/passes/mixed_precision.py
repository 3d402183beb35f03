"""The casts that Paddle's `auto_cast` makes on a GPU, for the tracer and for a pass."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from paddlefx.paddle_dialect.ir.dtypes import DType

CASTABLE = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)

NORMS = frozenset({"batch_norm", "layer_norm", "sync_batch_norm"})
"""Only their first operand goes to half precision."""


@dataclass(frozen=True)
class Policy:
    """Ops are named as their kernels are. One on neither list follows its widest operand."""

    dtype: DType
    allowed: Collection[str]
    blocked: Collection[str]

    def targets(self, kernel: str, operands: Sequence[DType]) -> list[DType]:
        """The dtype in which the kernel gets each of its tensor operands."""
        if kernel == "cast":
            return list(operands)
        deciding = operands[:1] if kernel in NORMS else operands
        is_wide = kernel in self.blocked or DType.FLOAT32 in deciding
        if is_wide and kernel not in self.allowed:
            target, count = DType.FLOAT32, len(operands)
        else:
            target, count = self.dtype, len(deciding)
        return [
            target if dtype in CASTABLE and position < count else dtype
            for position, dtype in enumerate(operands)
        ]
