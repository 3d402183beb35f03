"""The template for running sums and products."""

from __future__ import annotations

from paddlefx.lowering.cuda.target import Card
from paddlefx.lowering.cuda.templates.arithmetic import expression
from paddlefx.lowering.cuda.templates.loop_nest import pointwise_spans
from paddlefx.lowering.cuda.templates.points import Point, row_totals
from paddlefx.lowering.cuda.templates.template import (
    COLUMNS,
    ROWS,
    Span,
    Template,
    bind_all,
    count_of,
    power_of_two,
    sweep,
)
from paddlefx.lowering.cuda.templates.writer import Block, Carried, joint_shape
from paddlefx.lowering.loops.order import in_memory_order, step_along
from paddlefx.lowering.loops.scalars import Axis, Op, Running, Scalar, points
from paddlefx.lowering.loops.stages import Stage

_ELEMENTS = 1024


def scan(stage: Stage, running: Running, card: Card) -> Template:
    (target,) = stage.targets
    others = in_memory_order([axis for axis in stage.axes if axis not in running.along], target)
    is_across_memory = bool(others) and step_along(target, others[-1]) == 1
    match running.term:
        # A float product in another order could overflow where eager's does not.
        case Op("addf" | "addi" | "muli" as name, [state, term]) if (
            state is running.state and state not in term.free and not is_across_memory
        ):
            return _in_parallel(stage, running, others, name, term)
    return _in_turn(stage, running, pointwise_spans(stage, others, card))


def _in_turn(stage: Stage, running: Running, grid: list[Span]) -> Template:
    def emit(program: Block) -> None:
        bindings = bind_all(grid, program)
        point = Point(program.writer, bindings)
        total = Carried(point[running.initial].spread(joint_shape(bindings.values())))
        with sweep(point.writer, Span(running.along)) as step:
            before = total.value
            here = point.at(step | {running.state: before})
            total.value = after = here[running.term]
            result = before if running.is_exclusive else after
            here.at({running: result}).store(stage.targets[0], running)

    return Template("scan", count_of(grid), emit)


def _in_parallel(
    stage: Stage, running: Running, others: list[Axis], combiner: str, term: Scalar
) -> Template:
    """Scans a block of columns at once, and carries its total to the next."""
    columns = Span(running.along, power_of_two(points(running.along), 2, _ELEMENTS), COLUMNS)
    rows = Span(others, power_of_two(points(others), most=_ELEMENTS // columns.width), ROWS)
    combine = expression(combiner, running.dtype)

    def emit(program: Block) -> None:
        writer, let = program.writer, program.writer.let
        point = Point(writer, bind_all([rows], program))
        neutral = point[running.initial]
        total = Carried(neutral.spread((rows.width, 1)))
        with writer.loop(columns.count) as position:
            numbers = columns.numbers(position)
            if running.is_exclusive:
                earlier = let("tl.maximum({} - 1, 0)", numbers)
                found = point.at(columns.bind(earlier))[term]
                terms = let("tl.where({} > 0, {}, {})", numbers, found, neutral)
            else:
                terms = point.at(columns.bind(numbers))[term]
            terms, before = terms.spread((rows.width, columns.width)), total.value
            partial = let(f"associative_scan({{}}, 1, {writer.combiner(combine)})", terms)
            here = point.at(columns.bind(numbers) | {running: let(combine, before, partial)})
            here.store(stage.targets[0], running)
            total.value = let(combine, before, row_totals(terms, combine))

    return Template("scan", rows.count, emit)
