"""Declaring a fused op: what it means, and the Paddle kernel that can run it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.definition import AnyOp, Op, P, R, composite
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.sizes.expressions import Size

Device: TypeAlias = Literal["cpu", "gpu"]
NanSign: TypeAlias = Literal["operands", "result"]

F16, BF16, F32, F64 = DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32, DType.FLOAT64

AMPERE = 80
"""The compute capability, times ten, of the oldest cards on which every kernel is right."""

MOST_BLOCKS = 65_535
"""Along the second or third axis of a CUDA grid."""


@dataclass(frozen=True)
class FusedKernel:
    """One of Paddle's fused kernels. It is given the op's arguments under their own names."""

    name: str
    """The op's name in a Paddle program."""

    cpu: tuple[DType, ...] = ()
    gpu: tuple[DType, ...] = ()

    needs: Mapping[str, Callable[[Node], bool]] = field(default_factory=dict)
    """The preconditions, in words and as tests. Outside them a kernel may crash, or be wrong."""

    needs_avx512: bool = False

    needs_ampere: bool = False
    """On an older card the kernel raises an error."""

    wrong_before_ampere: Mapping[str, Callable[[Node], bool]] = field(default_factory=dict)
    """The uses, in words and as tests, in which an older card silently gives wrong results."""

    grid_batch: Callable[[Node], Size] | None = None
    """The batch, if the kernel launches it along an axis that ends at `MOST_BLOCKS`."""

    hazard: str | None = None
    """The values for which the kernel is wrong, if any. No pipeline then makes the op."""

    nan_shows_in: Callable[[Node], NanSign | None] = lambda node: None
    """Where to look for NaN, if the CPU kernel treats it otherwise than the plain ops do.

    Paddle's `relu` makes it 0, for one, but the relu in a fused kernel keeps it.
    """

    reads_weights: bool = False
    """Whether `needs` and `adapt` look at parameters' values, and so go stale with them."""

    fixed: Mapping[str, object] = field(default_factory=dict)
    """The values of the attributes that the op leaves out."""

    adapt: Callable[[Node], Arguments] = lambda node: node.arguments
    """The arguments as the kernel wants them. It may emit ops."""

    returns: tuple[str, ...] = ("out",)
    """Which of the kernel's results are the op's. The others are scratch space."""

    absent_results: tuple[str, ...] = ()
    """Results that stand for an optional operand, changed in place, which the op does not pass."""

    scratch_lists: Callable[[Node], Mapping[str, int]] = lambda node: {}
    """The length of each result that is a list."""

    def dtypes(self, device: Device) -> tuple[DType, ...]:
        return self.cpu if device == "cpu" else self.gpu

    def unmet_need(self, node: Node) -> str | None:
        return next((need for need, holds in self.needs.items() if not holds(node)), None)


@dataclass(frozen=True)
class Fusion:
    flag: str
    """The pass that makes the op."""

    kernel: FusedKernel


FUSIONS: dict[AnyOp, Fusion] = {}


def fused(flag: str, kernel: FusedKernel) -> Callable[[Callable[P, R]], Op[P, R]]:
    """Declare a fused op by its decomposition, which runs wherever the kernel cannot."""

    def declare(decomposition: Callable[P, R]) -> Op[P, R]:
        op = composite(decomposition)
        FUSIONS[op] = Fusion(flag, kernel)
        return op

    return declare
