"""Copies that put a contraction's operands, or take its results, where its kernel wants them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from paddlefx.lowering.loops.buffers import Temporary, estimate
from paddlefx.lowering.loops.contractions import Contraction, weight_in
from paddlefx.lowering.loops.order import in_memory_order, loads_in, step_along
from paddlefx.lowering.loops.scalars import Axis, Load, Scalar, axes_of, points, row_major
from paddlefx.lowering.loops.stages import Stage

_WORTH_TRANSPOSING = 8  # elements along each side
_MANY = 128


def split_off_copy(found: Contraction) -> tuple[Stage, Stage] | None:
    """Two stages that do the work of this one better, if it needs a copy."""
    stage, left, over = found.stage, found.left, found.reduction.over
    if not isinstance(left, Load) or any(left.offset.stride(axis) is None for axis in over):
        return _stored_first(stage, left, [*stage.axes, *over])
    if estimate(found.column.extent) < _WORTH_TRANSPOSING:
        return None
    if _is_worth_transposing(found, left):
        order = [*in_memory_order(stage.axes, left), *in_memory_order(over, left)]
        return _stored_first(stage, left, order)
    strided = [load for load in loads_in(found.right) if step_along(load, found.column) > 1]
    if strided and not weight_in(found.right):
        order = in_memory_order([*stage.axes, *over], strided[0])
        return _stored_first(stage, found.right, _ending_with(order, found.column))
    (target,), (value,) = stage.targets, stage.values
    is_tall = estimate(points(found.rows)) >= _WORTH_TRANSPOSING
    if is_tall and step_along(target, found.column) > 1:
        order = _ending_with(in_memory_order(stage.axes, target), found.column)
        return _stored_first(stage, value, order)
    return None


def _is_worth_transposing(found: Contraction, left: Load) -> bool:
    """Whether each term of a row lies in another cache line, and is used often enough."""
    over = found.reduction.over
    return (
        min(step_along(left, axis) for axis in over) >= 2 * _WORTH_TRANSPOSING
        and estimate(points(over)) >= _MANY
        and estimate(found.column.extent) >= _MANY
        and estimate(points(axes_of(left))) <= estimate(left.buffer.count)
    )


def _ending_with(axes: Sequence[Axis], last: Axis) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis is last)


def _stored_first(stage: Stage, part: Scalar, order: Sequence[Axis]) -> tuple[Stage, Stage]:
    axes = tuple(axis for axis in order if axis in part.free)
    stored = Load(Temporary(tuple(axis.extent for axis in axes), part.dtype), (row_major(axes),))
    first = replace(stage, axes=axes, targets=(stored,), values=(part,))
    return first, stage.substitute({part: stored})
