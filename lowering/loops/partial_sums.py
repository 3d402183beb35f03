"""Cuts a long reduction with few results into parts.

Threads can then share it, each part stays in cache, and a sum stays accurate. The parts depend
only on the shapes, so the result does not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from paddlefx.lowering.loops.buffers import Temporary, estimate
from paddlefx.lowering.loops.order import in_memory_order, order_of
from paddlefx.lowering.loops.scalars import (
    Affine,
    Axis,
    Load,
    Reduce,
    Scalar,
    affine,
    axes_in,
    counter,
    identity,
    points,
    reduction,
    row_major,
    substitute,
    walk,
)
from paddlefx.lowering.loops.stages import Stage
from paddlefx.paddle_dialect import Size

PartLength: TypeAlias = Callable[[Stage, Reduce], int | None]
"""How many terms go in each part of a reduction, or None to leave it whole."""


def split_reductions(stage: Stage, part_length: PartLength) -> list[Stage]:
    """The stages that store partial results, then the stage itself in terms of those."""
    stages: list[Stage] = []
    totals: dict[Scalar, Scalar] = {}
    for whole in stage.reductions:
        if _can_be_split(stage, whole) and (length := part_length(stage, whole)):
            partials, totals[whole] = _split(stage, whole, length)
            stages += partials
    return [*stages, stage.substitute(totals)] if totals else [stage]


def _can_be_split(stage: Stage, whole: Reduce) -> bool:
    is_nested = any(isinstance(scalar, Reduce) for scalar in walk([whole.term]))
    return not is_nested and whole.free.issubset(stage.axes) and isinstance(whole.combiner, str)


def _split(stage: Stage, whole: Reduce, length: int) -> tuple[list[Stage], Scalar]:
    *outer, cut = order_of(whole)
    inner: list[Axis] = []
    while outer and estimate(points([cut, *inner])) < length:
        cut, inner = outer.pop(), [cut, *inner]
    step = _step(cut.extent, max(1, length // estimate(points(inner))))
    parts, rest = cut.extent // step, cut.extent % step
    slots = parts + (rest != 0)
    results = [a for a in in_memory_order(stage.axes, stage.targets[0]) if a in whole.free]
    buffer = Temporary((points(outer) * slots, points(results)), whole.dtype)

    def place(slot: Affine) -> Load:
        return Load(buffer, (slot * points(results) + row_major(results),))

    def partial(part: Affine, count: Size) -> Stage:
        within = counter(count)
        (term,) = substitute([whole.term], {cut: part * step + within})
        value = reduction([*axes_in(within), *inner], whole.combiner, identity(whole), term)
        target = place(row_major(outer) * slots + part)
        return Stage((*outer, *axes_in(part), *results), (target,), (value,), stage.sources)

    partials = [partial(counter(parts), step)] + [partial(affine(parts), rest)] * (rest != 0)
    slot = counter(buffer.shape[0])
    return partials, reduction(axes_in(slot), whole.combiner, whole.initial, place(slot))


def _step(extent: Size, wanted: int) -> int:
    """About `wanted`, and a divisor of the extent if one is near, so that no rest is left."""
    if not isinstance(extent, int):
        return wanted
    near = range(min(wanted, extent), wanted // 2, -1)
    return next((step for step in near if extent % step == 0), min(wanted, extent))
