"""How an op names another function of its module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paddlefx.paddle_dialect.ir.graph import Graph


@dataclass(frozen=True)
class FunctionName:
    """`@name`, as the text has it."""

    name: str

    def __repr__(self) -> str:
        return f"@{self.name}"


@dataclass(frozen=True, repr=False)
class Body(FunctionName):
    """A name together with its function. Copies of a graph share its bodies."""

    graph: Graph
