"""The template that can compute any stage. A block's columns follow memory, or a reduction."""

from __future__ import annotations

from collections.abc import Sequence

from paddlefx.lowering.cuda.target import Card
from paddlefx.lowering.cuda.templates.points import Point
from paddlefx.lowering.cuda.templates.template import (
    COLUMNS,
    ROWS,
    Span,
    Template,
    bind_all,
    count_of,
    power_of_two,
    snug_width,
    sweep,
)
from paddlefx.lowering.cuda.templates.writer import Block
from paddlefx.lowering.loops.buffers import estimate
from paddlefx.lowering.loops.contractions import weight_in
from paddlefx.lowering.loops.order import in_memory_order, is_contiguous, step_along
from paddlefx.lowering.loops.packing import Packer
from paddlefx.lowering.loops.scalars import Axis, Load, Reduce, axes_of, points, row_major
from paddlefx.lowering.loops.stages import Stage

_SMALLEST_BLOCK = 128  # an element for each thread
_LONGEST_ROW = 4096
_LINE = 32  # elements that are worth reading together
_LARGEST_WINDOW = 128


def loop_nest(stage: Stage, card: Card, packer: Packer) -> Template:
    order = in_memory_order(stage.axes, _leading_access(stage))
    shared = [whole for whole in stage.reductions if _is_worth_sharing(whole, stage, card)]
    if shared:
        return _row_reduction(stage, order, shared[-1], card)
    stage = _with_packed_filters(stage, order, packer)
    grid = pointwise_spans(stage, order, card)

    def emit(program: Block) -> None:
        Point(program.writer, bind_all(grid, program)).store(stage.targets[0], stage.values[0])

    return Template("window" if stage.reductions else "loops", count_of(grid), emit)


def _leading_access(stage: Stage) -> Load:
    """A reduction reads more than it writes."""
    whole = [load for load in stage.loads if axes_of(load) > set(stage.axes)]
    return max(whole, key=lambda load: estimate(load.buffer.bytes), default=stage.targets[0])


def block_elements(elements: int, card: Card) -> int:
    return power_of_two(elements // (4 * card.multiprocessors), _SMALLEST_BLOCK, card.largest_block)


def pointwise_spans(stage: Stage, order: Sequence[Axis], card: Card) -> list[Span]:
    """A block that is long in each axis along which something is read or written contiguously."""
    total = points(order)
    elements = block_elements(total, card) if isinstance(total, int) else card.largest_block // 2
    outer, inner = list(order[:-1]), order[-1:]
    crossing = [
        axis
        for access in (*stage.targets, *stage.loads)
        if axes_of(access) == set(stage.axes)
        for axis in outer
        if step_along(access, axis) == 1 and estimate(axis.extent) >= _LINE // 2
    ]
    width = snug_width(points(inner), _LINE if crossing else elements)
    rows = crossing[:1] or outer
    height = power_of_two(points(rows), most=max(elements // width, _LINE if crossing else 1))
    scalars = [axis for axis in outer if axis not in rows]
    return [Span(scalars), Span(rows, height, ROWS), Span(inner, width, COLUMNS)]


def _is_worth_sharing(whole: Reduce, stage: Stage, card: Card) -> bool:
    """Whether threads should share its terms, rather than each take results of its own."""
    if not isinstance(whole.combiner, str) or not whole.free.issubset(stage.axes):
        return False
    terms = points(whole.over)
    if whole.free != set(stage.axes) or not isinstance(terms, int):
        return True
    is_sliding = any(estimate(points(axes_of(x))) > estimate(x.buffer.count) for x in stage.loads)
    if is_sliding or not is_contiguous(whole):
        is_wide = card.is_filled_by(estimate(points(stage.axes)) // card.largest_block)
        return terms > (_LARGEST_WINDOW if is_sliding or is_wide else _LINE)
    return terms >= _LINE // 2


def _row_reduction(stage: Stage, order: Sequence[Axis], whole: Reduce, card: Card) -> Template:
    """A program reduces some rows, and then sweeps the axes that share each result."""
    rows = [axis for axis in order if axis in whole.free]
    rest = [axis for axis in order if axis not in whole.free]
    if is_contiguous(whole):
        lanes = power_of_two(points(whole.over), 2, _LONGEST_ROW)
        elements = block_elements(estimate(points(rows)) * lanes, card)
        height = power_of_two(points(rows), most=max(elements // lanes, 1))
    else:
        height = power_of_two(points(rows), most=_LINE)
        lanes = power_of_two(points(whole.over), 2, 2 * card.largest_block // height)
    grid = [Span(rows, height, ROWS)]

    def emit(program: Block) -> None:
        point = Point(program.writer, bind_all(grid, program), lanes)
        point.hoist(stage.values)
        with sweep(
            point.writer, Span(rest, power_of_two(points(rest), most=lanes), COLUMNS)
        ) as bindings:
            point.at(bindings).store(stage.targets[0], stage.values[0])

    return Template("reduction", count_of(grid), emit, warps=8 if lanes >= _LONGEST_ROW else 4)


def _with_packed_filters(stage: Stage, order: Sequence[Axis], packer: Packer) -> Stage:
    """Lays a depthwise filter out so that one tap of many channels lies side by side."""
    for load in stage.loads if stage.reductions and order else ():
        if weight_in(load) and step_along(load, order[-1]) > 1 and len(axes_of(load)) > 1:
            axes = sorted(axes_of(load), key=lambda axis: (axis is order[-1], axis.serial))
            if estimate(points(axes)) <= estimate(load.buffer.count):
                packed = Load(packer.pack(load, axes, load.dtype), (row_major(axes),))
                stage = stage.substitute({load: packed})
    return stage
