"""Symbolic sizes as `index` values: to arith ops and back."""

import functools
import operator
from collections.abc import Callable

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Operation, SSAValue

from paddlefx.paddle_dialect.sizes.expressions import FUNCTIONS, Apply, Size, Symbol

_FUNCTION_OPS = {"floordiv": arith.FloorDivSIOp, "min": arith.MinSIOp, "max": arith.MaxSIOp}

ARITHMETIC: dict[type[Operation], Callable[[Size, Size], Size]] = {
    arith.AddiOp: operator.add,
    arith.SubiOp: operator.sub,
    arith.MuliOp: operator.mul,
    **{_FUNCTION_OPS[name]: function for name, function in FUNCTIONS.items()},
}
SIZE_OPS = frozenset({arith.ConstantOp, tensor.DimOp, *ARITHMETIC})

Binder = tuple[SSAValue, int | None]
"""Where a symbol is read: a tensor and its axis, or an `index` value."""


class SizeEmitter:
    """Emits the ops that compute sizes, each once. `insert` must place them where they dominate."""

    def __init__(
        self, binder: Callable[[Symbol], Binder], insert: Callable[[Operation], object]
    ) -> None:
        self._binder = binder
        self._insert = insert
        self.values: dict[Size, SSAValue] = {}

    def __call__(self, size: Size) -> SSAValue:
        if size not in self.values:
            self.values[size] = self._compute(size)
        return self.values[size]

    def _compute(self, size: Size) -> SSAValue:
        if isinstance(size, int):
            return self._emit(arith.ConstantOp(IntegerAttr(size, IndexType())))
        if isinstance(size, Symbol):
            value, axis = self._binder(size)
            return value if axis is None else self._emit(tensor.DimOp(value, self(axis)))
        if isinstance(size, Apply):
            return self._emit(_FUNCTION_OPS[size.function](self(size.left), self(size.right)))
        terms = []
        for monomial, coefficient in size.terms.items():
            factors: list[Size] = [*monomial]
            factors += [] if coefficient == 1 and monomial else [coefficient]
            terms.append(self._chain(arith.MuliOp, [self(factor) for factor in factors]))
        return self._chain(arith.AddiOp, terms)

    def _chain(self, op: type[arith.AddiOp | arith.MuliOp], values: list[SSAValue]) -> SSAValue:
        return functools.reduce(lambda a, b: self._emit(op(a, b)), values)

    def _emit(self, operation: Operation) -> SSAValue:
        self._insert(operation)
        return operation.results[0]
