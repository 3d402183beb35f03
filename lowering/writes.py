"""A graph's writes to its inputs, for a back end that can do them in place.

The graph itself stays pure. What a write stores, and where, are among its results. What it reads of
an input after a write is a *version*: a further input, which no caller passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from paddlefx.paddle_dialect import Graph, Size, Tensor
from paddlefx.paddle_dialect.ir.graph import State


class Stride(NamedTuple):
    """Evenly spaced positions along an axis. The shape of the values says how many."""

    first: Size
    step: int


@dataclass(frozen=True)
class Write:
    """`state[index] = values`, where each integer names one of the graph's results.

    The vectors of positions in `index` have one length, and are in range. If there are any, the
    values have an axis of that length first. Then they have one for each `Stride`.
    """

    state: State
    index: tuple[Stride | int, ...]
    values: int
    accumulates: bool = False
    may_repeat: bool = False
    """Two positions may name one element. Unless the write accumulates, the last wins."""

    mask: int | None = None
    """A vector that says which of the positions are written. Then none repeats or accumulates."""

    version: int | None = None
    """The input that stands for the state after this write."""

    @property
    def results(self) -> list[int]:
        return [entry for entry in (self.values, *self.index, self.mask) if isinstance(entry, int)]


@dataclass(frozen=True)
class Writes:
    in_order: tuple[Write, ...] = ()
    are_stored: bool = False
    """The kernels store into the inputs, and the writes' results are not returned.

    Those inputs are then contiguous, and overlap no other. A call that raises has stored nothing.
    Otherwise the inputs stay as they are, and it is the caller who does the writes.
    """

    @property
    def hidden_inputs(self) -> int:
        """How many of the last inputs are versions."""
        return sum(write.version is not None for write in self.in_order)

    @property
    def hidden_results(self) -> int:
        """How many of the last results are not returned."""
        return sum(len(write.results) for write in self.in_order) if self.are_stored else 0


NO_WRITES = Writes()


def unread_states(graph: Graph, writes: Sequence[Write]) -> set[State]:
    """The inputs that are only written to. Neither their elements nor their strides matter."""
    read = {write.state for write in writes if write.version is not None}
    for position, given in enumerate(graph.inputs):
        if isinstance(given, Tensor) and (given.users or given.is_returned):
            read.add(position)
    return {write.state for write in writes} - read
