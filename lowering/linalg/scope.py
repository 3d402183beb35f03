"""Where the lowering's ops go: the block being filled, and the current generic's body."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineExpr

from paddlefx.lowering.linalg.lowered import Source
from paddlefx.paddle_dialect.ir.node import location_of
from paddlefx.paddle_dialect.sizes.environment import SizeEnv
from paddlefx.paddle_dialect.sizes.expressions import Size, Symbol
from paddlefx.paddle_dialect.sizes.index_values import Binder, SizeEmitter
from paddlefx.paddle_dialect.support.errors import UNKNOWN_ORIGIN

T = TypeVar("T")


class Scope:
    """The function that is being built, and all that `Lowered` will say about it."""

    def __init__(self, env: SizeEnv, binder: Callable[[Symbol], Binder]) -> None:
        self.env = env
        self.block = Block()
        self.source = Source("", UNKNOWN_ORIGIN)
        self.shapes: dict[SSAValue, tuple[Size, ...]] = {}
        self.sizes: dict[SSAValue, Size] = {}
        self.sources: dict[Operation, Source] = {}
        self._indices = SizeEmitter(binder, self.add)

    def add(self, op: Operation) -> Operation:
        op.location = location_of(self.source.origin)
        self.sources[op] = self.source
        self.block.add_op(op)
        return op

    def index(self, size: Size) -> SSAValue:
        value = self._indices(size)
        self.sizes[value] = size
        return value

    def opaque(self, index: SSAValue) -> Symbol:
        """A symbol for an index that was read from a tensor, within the current loop."""
        symbol = Symbol(self.env, f"read{len(self.sources)}", hint=None, least=0)
        self._indices.values[symbol], self.sizes[index] = index, symbol
        return symbol

    @contextmanager
    def loop_body(self, block: Block) -> Iterator[Symbol]:
        """Fill a block whose first argument counts from 0, and give that counter a symbol."""
        counter = Symbol(self.env, f"step{len(self.sources)}", hint=None, least=0)
        outer_block, outer_indices = self.block, self._indices.values
        self.block, self._indices.values = block, {**outer_indices, counter: block.args[0]}
        self.sizes[block.args[0]] = counter
        yield counter
        self.block, self._indices.values = outer_block, outer_indices


@dataclass
class Body:
    """The body of a generic. Its arguments are the tensor elements that it has read so far."""

    block: Block = field(default_factory=Block)
    operands: list[tuple[SSAValue, tuple[AffineExpr, ...]]] = field(default_factory=list)
    shared: dict[object, SSAValue] = field(default_factory=dict)

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def once(self, key: object, make: Callable[[], Operation]) -> SSAValue:
        if key not in self.shared:
            self.shared[key] = self.add(make())
        return self.shared[key]

    def read(self, tensor: SSAValue, indices: tuple[AffineExpr, ...], type: Attribute) -> SSAValue:
        self.operands.append((tensor, indices))
        return self.block.insert_arg(type, len(self.operands) - 1)


SCOPE: ContextVar[Scope] = ContextVar("scope")
BODY: ContextVar[Body] = ContextVar("body")


@contextmanager
def entering(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)
