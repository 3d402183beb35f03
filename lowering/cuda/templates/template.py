"""What the templates share: how axes are cut into blocks, and how blocks are shared out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from paddlefx.lowering.cuda.target import Card
from paddlefx.lowering.cuda.templates.writer import Block, KernelWriter
from paddlefx.lowering.loops.buffers import ceil_div, estimate
from paddlefx.lowering.loops.scalars import Axis, Scalar, points
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import exact_quotient, product

Bindings: TypeAlias = dict[Scalar, Block]

ROWS, COLUMNS = 0, 1


@dataclass(frozen=True)
class Span:
    """Axes, outermost first, whose points are numbered and taken `width` at a time."""

    axes: Sequence[Axis]
    width: int = 1
    side: int | None = None
    """Which side of a block they lie along. With none, a point is a scalar."""

    @property
    def count(self) -> Size:
        return ceil_div(points(self.axes), self.width)

    def numbers(self, position: Block) -> Block:
        """Those of the points in one block, masked where they run past the last."""
        if self.side is None:
            return position
        writer, total = position.writer, points(self.axes)
        shape, axis = [((self.width, 1), ":, None"), ((1, self.width), "None, :")][self.side]
        numbers = position * self.width + writer.index(f"tl.arange(0, {self.width})[{axis}]", shape)
        if exact_quotient(total, self.width) is not None:
            return numbers
        return numbers.under([writer.let("{} < {}", numbers, writer.size(total))])

    def bind(self, numbers: Block) -> Bindings:
        # A span with no axes still has a shape and a mask to give.
        axes = self.axes or [Axis(1)]
        return dict(zip(axes, unravel(numbers, [axis.extent for axis in axes]), strict=True))

    def at(self, position: Block) -> Bindings:
        return self.bind(self.numbers(position))


def unravel(number: Block, extents: Sequence[Size]) -> list[Block]:
    digits = []
    for extent in reversed(extents[1:]):
        digits.append(number % extent)
        number = number // extent
    return [number, *reversed(digits)]


def count_of(spans: Sequence[Span]) -> Size:
    return product(span.count for span in spans)


def positions_in(spans: Sequence[Span], number: Block) -> list[Block]:
    """Which block of each span goes with one of the numbers below their `count_of`."""
    several = [span.count for span in spans if span.count != 1]
    digits = iter(unravel(number, several))
    return [number.writer.size(0) if span.count == 1 else next(digits) for span in spans]


def bind_all(spans: Sequence[Span], number: Block) -> Bindings:
    pairs = zip(spans, positions_in(spans, number), strict=True)
    return {axis: at for span, position in pairs for axis, at in span.at(position).items()}


@contextmanager
def sweep(writer: KernelWriter, *spans: Span, is_unrolled: bool = False) -> Iterator[Bindings]:
    """A loop over all the blocks of these spans."""
    with writer.loop(count_of(spans), is_unrolled) as counter:
        yield bind_all(spans, counter)


@dataclass(frozen=True)
class Template:
    """A way to compute a stage: `emit` writes the part of it that one of `programs` does."""

    name: str
    programs: Size
    emit: Callable[[Block], None]
    warps: int = 4
    pipeline_depth: int = 1


def power_of_two(size: Size, least: int = 1, most: int = 1 << 30) -> int:
    """The narrowest block that holds `size`, within bounds. An open size may grow."""
    wanted = size if isinstance(size, int) else max(estimate(size), 16)
    return min(max(1 << (wanted - 1).bit_length(), least), most)


def snug_width(size: Size, most: int, least: int = 1) -> int:
    """A power of two whose blocks cover `size` with little to spare."""
    width = power_of_two(size, least, most)
    while isinstance(size, int) and width > max(least, 16) and -size % width > size // 4:
        width //= 2
    return width


def choose_tiles(templates: Sequence[Template], card: Card) -> list[Template]:
    """The largest tile that fills the card in this call, and for open sizes the largest of all."""
    filling = [each for each in templates if card.is_filled_by(estimate(each.programs))]
    chosen = filling[-1] if filling else templates[0]
    is_settled = isinstance(chosen.programs, int) or chosen.programs == templates[-1].programs
    return [chosen] if is_settled else [chosen, templates[-1]]
