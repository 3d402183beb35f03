"""The stages of one write to a state, and what fusion may not move across them."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence

from paddlefx.lowering.loops.buffers import Buffer, Temporary
from paddlefx.lowering.loops.order import loads_in
from paddlefx.lowering.loops.scalars import (
    INDEX,
    Affine,
    Axis,
    Constant,
    Load,
    Op,
    Scalar,
    affine,
    axes_in,
    counter,
)
from paddlefx.lowering.loops.scatters import atomic_dtype
from paddlefx.lowering.loops.stages import Loop, Stage, Step
from paddlefx.lowering.writes import Stride, Write
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.sizes.environment import SizeEnv, simplify
from paddlefx.paddle_dialect.sizes.expressions import Symbol


def store_steps(
    write: Write, target: Buffer, operands: Mapping[int, Buffer], has_atomics: bool
) -> list[Step]:
    """`operands` has the buffer of each of the write's results.

    The value of a masked stage is the op `only_if`, which stores where its condition holds.
    """
    store = _Store(write, target, operands)
    if 0 in store.values.shape:
        return []
    if not store.positions:
        return [store.stage(affine(0))]
    count = store.values.shape[0]
    if count == 1 or not write.may_repeat:
        return [store.stage(counter(count))]
    if has_atomics and not write.accumulates:
        return store.with_last_winning()
    if has_atomics and atomic_dtype(target.dtype) is target.dtype:
        return [store.stage(counter(count), is_atomic=True)]
    step = Symbol(SizeEnv(), f"position{write.values}", hint=None, least=0)
    return [Loop([store.stage(affine(step))], step, count)]


class _Store:
    def __init__(self, write: Write, target: Buffer, operands: Mapping[int, Buffer]) -> None:
        self._write, self._target, self.values = write, target, operands[write.values]
        self._mask = None if write.mask is None else operands[write.mask]
        self.positions = {
            axis: operands[entry]
            for axis, entry in enumerate(write.index)
            if isinstance(entry, int)
        }

    def stage(self, number: Affine, source: Affine | None = None, is_atomic: bool = False) -> Stage:
        """Stores at the position with this `number` its own values, or those of `source`."""
        leading = [number if source is None else source] if self.positions else []
        along = [counter(size) for size in self.values.shape[len(leading) :]]
        strided, named = iter(along), iter(self._place(number))
        indices = (
            next(strided) * entry.step + simplify(entry.first)
            if isinstance(entry, Stride)
            else next(named)
            for entry in self._write.index
        )
        place = Load(self._target, tuple(indices))
        value: Scalar = Load(self.values, (*leading, *along))
        if self._write.accumulates:
            value = Op("accumulate", (value,), value.dtype) if is_atomic else _sum(place, value)
        if self._mask:
            value = Op("only_if", (value, Load(self._mask, (number,))), value.dtype)
        return Stage(axes_in(number, *along), (place,), (value,))

    def with_last_winning(self) -> list[Step]:
        """Positions that repeat all store the last one's values, so their order does not matter.

        A table finds the last. It has a cell for each place, but only those named are touched.
        """
        shape = tuple(self._target.shape[axis] for axis in self.positions)
        table = Temporary(shape, INDEX, is_rewritten=True)
        clearing, raising, storing = (counter(self.values.shape[0]) for _ in range(3))

        def cell(number: Affine) -> Load:
            return Load(table, self._place(number))

        return [
            Stage(axes_in(clearing), (cell(clearing),), (Constant(0, INDEX),)),
            Stage(
                axes_in(raising), (cell(raising),), (Op("accumulate", (raising,), INDEX, "max"),)
            ),
            self.stage(storing, affine(cell(storing))),
        ]

    def _place(self, number: Affine) -> tuple[Affine, ...]:
        return tuple(affine(Load(vector, (number,))) for vector in self.positions.values())


def _sum(left: Scalar, right: Scalar) -> Scalar:
    dtype = left.dtype
    if dtype.is_float and dtype.itemsize < 4:
        wide = (Op("extf", (each,), DType.FLOAT32) for each in (left, right))
        return Op("truncf", (_sum(*wide),), dtype)
    return Op(
        "addf" if dtype.is_float else "ori" if dtype is DType.BOOL else "addi", (left, right), dtype
    )


class StoreOrder:
    """Says whether a stage may be computed later, inside one that reads it."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._places = {stage: place for place, stage in enumerate(stages)}
        self._stores: dict[Buffer, list[int]] = defaultdict(list)
        for stage, place in self._places.items():
            if stage.targets[0].buffer.is_state:
                self._stores[stage.targets[0].buffer].append(place)

    def allows(self, stage: Stage, reader: Stage, read: Load) -> bool:
        if not self._stores:
            return True
        (target,), states = reader.targets, {load.buffer for load in stage.loads}
        start, stop = self._places[stage], self._places[reader]
        for state in self._stores if stage.has_check else states.intersection(self._stores):
            stores = self._stores[state]
            if bisect.bisect(stores, start) < bisect.bisect_left(stores, stop):
                return False
        if not target.buffer.is_state:
            return True
        # A check must come before the store, and a sum would leave partial results in the state.
        if stage.has_check or stage.reductions:
            return False
        own = [x for x in loads_in(stage.value_at(read.indices)) if x.buffer is target.buffer]
        is_strided = all(isinstance(term, Axis) for i in target.indices for term in i.operands)
        return not own or (own == [target] and is_strided)
