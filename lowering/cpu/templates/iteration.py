"""Loops that kernels share: over vectors, and over one task's part of a nest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from paddlefx.lowering.llvm.values import Value
from paddlefx.lowering.loops.scalars import Axis
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import exact_quotient


@dataclass(frozen=True)
class Lanes:
    """Consecutive positions along an axis. Those outside `mask` touch no memory."""

    axis: Axis
    count: int
    mask: Value | None = None


def vector_loop(
    start: Value, stop: Value, width: int, extent: Size
) -> Iterator[tuple[Value, Value | None]]:
    """The position and mask of each vector in a part of an axis that starts at a whole vector."""
    code = start.code
    is_ragged = exact_quotient(extent, width) is None
    whole = stop - stop % width if is_ragged else stop
    for position in code.loop(start, whole, width):
        yield position, None
    if is_ragged:
        with code.when(whole < stop):
            yield whole, code.first_lanes(stop - whole, width)


def storing_loop(
    start: Value, stop: Value, width: int, extent: Size
) -> Iterator[tuple[Value, Value | None]]:
    """Like `vector_loop`, for a body that gives the same results however often it runs.

    Masked stores are slow, so the last vector overlaps the one before where it can.
    """
    if isinstance(extent, int) and extent >= width and extent % width:
        for position in start.code.loop(start, stop, width):
            yield position.min(stop - width), None
    else:
        yield from vector_loop(start, stop, width, extent)


def runs(
    extents: Sequence[Value], start: Value, stop: Value
) -> Iterator[tuple[list[Value], Value, Value]]:
    """Cut a range of row-major positions into runs along the last dimension.

    Each is the coordinates in the other dimensions, and a range in the last.
    """
    code = start.code
    *outer, last = extents
    if all(extent.known == 1 for extent in outer):
        yield [code.constant(0)] * len(outer), start, stop
        return
    position = code.variable(start)
    with code.forever() as loop:
        here = position.value
        code.leave(loop, here >= stop)
        rest, first = here // last, here % last
        coordinates = [code.constant(0)] * len(outer)
        outermost, *others = (n for n, extent in enumerate(outer) if extent.known != 1)
        for n in reversed(others):
            rest, coordinates[n] = rest // outer[n], rest % outer[n]
        coordinates[outermost] = rest
        end = (first + stop - here).min(last)
        yield coordinates, first, end
        position.value = here + end - first


def sweep(extents: Sequence[Value], start: Value, stop: Value) -> Iterator[list[Value]]:
    """The coordinates of each row-major position in a range."""
    code = start.code
    looped = [extent for extent in extents if extent.known != 1]
    for outer, first, end in runs(looped or [code.constant(1)], start, stop):
        for last in code.loop(first, end):
            coordinates = iter([*outer, last])
            yield [code.constant(0) if e.known == 1 else next(coordinates) for e in extents]
