"""Evaluates scalar expressions at a block of points."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from paddlefx.lowering.cuda.templates.arithmetic import (
    constant_text,
    expression,
    expression_of,
    register_type,
)
from paddlefx.lowering.cuda.templates.template import COLUMNS, Bindings, Span, power_of_two, sweep
from paddlefx.lowering.cuda.templates.writer import (
    Block,
    Carried,
    KernelWriter,
    joint_masks,
    joint_shape,
    triton_type,
)
from paddlefx.lowering.linalg.types import computed_as
from paddlefx.lowering.loops.order import order_of
from paddlefx.lowering.loops.scalars import (
    Affine,
    Axis,
    Constant,
    Load,
    Op,
    Reduce,
    Scalar,
    affine,
    identity,
    points,
    walk,
)
from paddlefx.paddle_dialect import DType

_MOST_UNROLLED = 25


class Point:
    """Some axes with their values. A reduction may spread its terms over up to `lanes` columns."""

    def __init__(self, writer: KernelWriter, values: Bindings, lanes: int = 1) -> None:
        self.writer, self._values, self._lanes = writer, values, lanes

    def at(self, bindings: Bindings) -> Point:
        """Inside a loop, use only the points that were made there."""
        return Point(self.writer, self._values | bindings, self._lanes)

    def __getitem__(self, scalar: Scalar) -> Block:
        if scalar not in self._values:
            self._values[scalar] = self._evaluate(scalar)
        return self._values[scalar]

    def hoist(self, roots: Iterable[Scalar]) -> None:
        """Compute now each reduction that a loop over further axes would repeat."""
        for scalar in walk(roots):
            if isinstance(scalar, Reduce) and scalar.free <= self._values.keys():
                self[scalar]

    def _evaluate(self, scalar: Scalar) -> Block:
        let = self.writer.let
        match scalar:
            case Constant():
                return let(constant_text(scalar))
            case Affine() | Op("quotient"):
                return let("cast({}, tl.int64)", self.index(affine(scalar)))
            case Load():
                return self._in_registers(self.load(scalar), scalar.dtype)
            case Op("masked", [Load() as load, is_inside, filler]):
                loaded = self.load(load, self[is_inside], filler)
                return self._in_registers(loaded, scalar.dtype)
            case Op("masked", [Op("extf", [load]), is_inside, Constant(filler)]):
                narrow = load, is_inside, Constant(filler, load.dtype)
                return self[Op("extf", (Op("masked", narrow, load.dtype),), scalar.dtype)]
            case Op("within", [Affine() as index, Affine(offset=size)]):
                return let("({0} >= 0) & ({0} < {1})", self._tensor(index), self.writer.size(size))
            case Op("check", [value, condition], _, message):
                self.writer.fail(let("~{}", self[condition]), message)
                return self[value]
            case Op():
                return let(expression_of(scalar), *(self[x] for x in scalar.operands))
            case Reduce():
                return self._reduce(scalar)
        raise NotImplementedError(f"the cuda back end cannot evaluate a {type(scalar).__name__}")

    # Memory

    def index(self, index: Affine) -> Block:
        """Terms of one shape are added first, so that few sums fill a whole block."""
        terms = [self._term(term) * coefficient for term, coefficient in index.terms]
        sums: dict[tuple[int, ...], Block] = {(): self.writer.size(index.offset)}
        for term in terms:
            sums[term.shape] = sums[term.shape] + term if term.shape in sums else term
        return functools.reduce(operator.add, (sums[shape] for shape in sorted(sums)))

    def _term(self, term: Scalar) -> Block:
        match term:
            case Op("quotient", [Affine() as dividend, Affine(offset=divisor)]):
                return self.index(dividend) // divisor
        return self[term]

    def _tensor(self, index: Affine) -> Block:
        """An index as a value of Triton's, even where it is a literal."""
        return self.writer.let("{}", self.index(index))

    def _address(self, access: Load) -> Block:
        return self.writer.pointer(access.buffer) + self.index(access.offset)

    def load(self, load: Load, where: Block | None = None, filler: Scalar | None = None) -> Block:
        """Elements as they are stored. Those that are masked are `filler`, or else zero."""
        let, stored = self.writer.let, _stored_type(load.dtype)
        other = let(f"cast({{}}, {stored})", self[filler or Constant(0, load.dtype)])
        if load.buffer.count == 0:  # a gather from it has failed its check
            return other
        address = self._address(load)
        masks = joint_masks([address, where] if where else [address])
        mask = self.writer.all_of([*masks, where] if where else masks)
        if mask is None:
            return let("tl.load({})", address)
        address = address.spread(joint_shape([address, mask]))
        return let("tl.load({}, {}, {})", address, mask, other).under(masks)

    def _in_registers(self, loaded: Block, dtype: DType) -> Block:
        if dtype is DType.BOOL:
            return self.writer.let("{} != 0", loaded)
        is_half = computed_as(dtype) is not dtype
        return self.writer.let(f"cast({{}}, {register_type(dtype)})", loaded) if is_half else loaded

    def store(self, target: Load, value: Scalar) -> None:
        call, axes = "tl.store({}, {}, {})", []
        if isinstance(value, Op) and value.name == "accumulate":
            call = f'tl.atomic_{value.detail or "add"}({{}}, {{}}, {{}}, sem="relaxed")'
            (value,) = value.operands
            # Each point adds, even along an axis that changes neither the place nor the value.
            axes = [block for scalar, block in self._values.items() if isinstance(scalar, Axis)]
        conditions = []
        if isinstance(value, Op) and value.name == "only_if":
            value, conditions = value.operands[0], [self[value.operands[1]]]
        stored = self.writer.let(f"cast({{}}, {_stored_type(target.dtype)})", self[value])
        address = self._address(target)
        blocks = [address, stored, *axes, *conditions]
        mask = self.writer.all_of([*joint_masks(blocks), *conditions]) or Block(self.writer, "None")
        shape = joint_shape([*blocks, mask])
        self.writer.do(call, address.spread(shape), stored.spread(shape), mask)

    # Reductions

    def _reduce(self, whole: Reduce) -> Block:
        self.hoist([whole.term])
        outer = [self[whole.initial], *(self[variable] for variable in whole.free)]
        rows, columns = joint_shape(outer) or (1, 1)
        if columns == 1 < self._lanes and isinstance(whole.combiner, str):
            total = self._across_columns(whole, whole.combiner, rows)
        else:
            total = self._in_turn(whole, self[whole.initial].spread((rows, columns)))
        return total.under(joint_masks(outer))

    def _in_turn(self, whole: Reduce, initial: Block) -> Block:
        total, count = Carried(initial), points(whole.over)
        is_unrolled = isinstance(count, int) and count <= _MOST_UNROLLED
        with sweep(self.writer, Span(order_of(whole)), is_unrolled=is_unrolled) as bindings:
            if isinstance(whole.combiner, str):
                total.value = self.at(bindings)._combined(whole, total.value)
            else:
                total.value = self.at(bindings | {whole.combiner: total.value})[whole.term]
        return total.value

    def _across_columns(self, whole: Reduce, combiner: str, rows: int) -> Block:
        """Each column keeps a partial result of its own."""
        let, combine = self.writer.let, expression(combiner, whole.dtype)
        span = Span(order_of(whole), power_of_two(points(whole.over), most=self._lanes), COLUMNS)
        partial = Carried(self[identity(whole)].spread((rows, span.width)))
        with sweep(self.writer, span) as bindings:
            before = partial.value
            after = self.at(bindings)._combined(whole, before)
            if is_real := self.writer.all_of(joint_masks(bindings.values())):
                after = let("tl.where({}, {}, {})", is_real, after, before)
            partial.value = after
        return let(combine, self[whole.initial], row_totals(partial.value, combine))

    def _combined(self, whole: Reduce, total: Block) -> Block:
        match whole.combiner, whole.term:
            case "addf", Op("mulf", [left, right]):
                factors = (self[factor].spread(total.shape) for factor in (left, right))
                return self.writer.let("tl.fma({}, {}, {})", *factors, total)
        combine = expression(str(whole.combiner), whole.dtype)
        return self.writer.let(combine, total, self[whole.term])


def row_totals(block: Block, combine: str) -> Block:
    call = f"reduce({{}}, 1, {block.writer.combiner(combine)}, keep_dims=True)"
    return block.writer.let(call, block, shape=(block.shape[0], 1))


def _stored_type(dtype: DType) -> str:
    return triton_type(DType.INT8 if dtype is DType.BOOL else dtype)
