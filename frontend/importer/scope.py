"""One block of a saved program on its way to becoming one graph."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from paddlefx.frontend.importer.saved import ABSENT, UNKNOWN, SavedOp, TensorType, Type
from paddlefx.frontend.importer.usage import Usage
from paddlefx.frontend.mapping import elements
from paddlefx.frontend.mapping.elements import MOST_ELEMENTS
from paddlefx.paddle_dialect import Graph, Tensor, ops
from paddlefx.paddle_dialect.ir.weights import Array, Weights
from paddlefx.paddle_dialect.ops import control
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.support.errors import InvalidOp, PaddlefxError, require

Item: TypeAlias = Tensor | tuple[Tensor, ...] | None
"""What a saved value becomes: a tensor, several, or nothing where an operand is left out."""

Handler: TypeAlias = Callable[["BlockScope", SavedOp], Sequence[Item]]
"""Emits an op, and returns its results. It may leave out those at the end."""

# An op's verifier may raise these on invalid attributes, besides errors of its own.
_SYMPTOMS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@dataclass
class Shared:
    """What all the graphs of one model have in common."""

    usage: Usage
    weights: Weights
    handle: Handler
    changing: set[str]
    """The parameters that the program overwrites."""

    serials: Iterator[int] = field(default_factory=itertools.count)


class BlockScope:
    def __init__(self, shared: Shared, name: str) -> None:
        self.shared = shared
        self.usage = shared.usage
        self.graph = Graph(name, shared.weights)
        self._items: dict[int, Item] = {}
        self._late: dict[Tensor, Array] = {}

    def __getitem__(self, number: int) -> Item:
        if number == ABSENT:
            return None
        variable = self.usage.variable(number)
        require(variable in self._items, f"it reads %{number}, which has no value here")
        return self._items[variable]

    def __setitem__(self, number: int, item: Item) -> None:
        self._items[self.usage.variable(number)] = item

    def operands(self, op: SavedOp) -> list[Item]:
        return [self[number] for number in op.operands]

    def tensor(self, number: int) -> Tensor:
        item = self[number]
        if not isinstance(item, Tensor):
            raise InvalidOp(f"%{number} must be a tensor")
        return item

    def like(self, type: Type) -> Tensor:
        """A tensor of a saved type, with a new symbol for each unknown dimension."""
        if not isinstance(type, TensorType):
            raise InvalidOp("it has a type that paddlefx does not support")
        fresh = self.graph.sizes.dimension
        return Tensor([fresh() if size == UNKNOWN else size for size in type.shape], type.dtype)

    def fixed_parameter(self, tensor: Tensor) -> str | None:
        """The name of the parameter that a tensor is, unless the program changes it."""
        node = tensor.producer
        if node is None or node.op is not ops.parameter or node["name"] in self.shared.changing:
            return None
        return str(node["name"])

    def read(self, tensor: Tensor) -> Array | None:
        """The elements of a small tensor, where sizes and constants settle them."""
        if not _is_small(tensor):
            return None
        if tensor.dtype.is_integer and (name := self.fixed_parameter(tensor)):
            return self.graph.weights.array(name).astype(object)
        return elements(tensor)

    def read_late(self, tensor: Tensor) -> Array | None:
        """Like `read`, but integers that depend on data become sizes that are read at run time."""
        known = self.read(tensor)
        if known is not None or not (tensor.dtype.is_integer and _is_small(tensor)):
            return known
        if tensor not in self._late:
            count = int(tensor.numel)
            numbers = ops.unbind(reshaped(tensor, (count,))) if tensor.ndim else (tensor,)
            sizes = np.array([control.size_of(number) for number in numbers], object)
            self._late[tensor] = sizes.reshape(tensor.static_shape)
        return self._late[tensor]

    def run(self, saved: Sequence[SavedOp]) -> None:
        for op in saved:
            try:
                with self.graph.building(op.origin):
                    results = self.shared.handle(self, op)
            except PaddlefxError as error:
                if error.origin.file:
                    raise
                raise InvalidOp(f"{op.name}: {error.message}", op.origin) from None
            except _SYMPTOMS as error:
                raise InvalidOp(f"{op.name} is malformed: {error!r}", op.origin) from None
            for value, item in zip(op.results, results, strict=False):
                if item is not None:
                    self[value.number] = item


def _is_small(tensor: Tensor) -> bool:
    return tensor.is_static and tensor.numel <= MOST_ELEMENTS
