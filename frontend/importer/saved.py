"""A saved program as plain data: what the file says, before any op is given a meaning."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.support.errors import Origin

UNKNOWN = -1
"""A dimension that is known only at run time."""

ABSENT = 0
"""The number that stands for an optional operand which was left out."""


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class ArrayType:
    """A list of tensors that grows as the program runs."""

    element: TensorType


Type: TypeAlias = TensorType | ArrayType | tuple["Type", ...] | None
"""None is any type that the dialect lacks."""


@dataclass(frozen=True)
class SavedValue:
    number: int
    type: Type


@dataclass(frozen=True)
class SavedBlock:
    arguments: list[SavedValue]
    ops: list["SavedOp"]


@dataclass(frozen=True)
class SavedOp:
    name: str
    """Without the prefix `pd_op.`; those of other dialects keep theirs."""

    operands: list[int]
    results: list[SavedValue]
    attributes: dict[str, Any]
    blocks: list[SavedBlock]
    origin: Origin
    """The line is the op's place in the program, counted from 1."""


@dataclass(frozen=True)
class SavedProgram:
    ops: list[SavedOp]
    stored: dict[str, TensorType | None]
    """What the weights file holds. Those that no op reads have no type."""

    origin: Origin


def walk(ops: Iterable[SavedOp]) -> Iterator[SavedOp]:
    """The ops, each followed by those in its blocks."""
    for op in ops:
        yield op
        for block in op.blocks:
            yield from walk(block.ops)
