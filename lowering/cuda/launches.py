"""From stages to kernel launches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from paddlefx.lowering.cuda.target import Card, Precision
from paddlefx.lowering.cuda.templates import templates_for
from paddlefx.lowering.cuda.templates.template import Template
from paddlefx.lowering.cuda.templates.writer import KernelWriter, Operand
from paddlefx.lowering.loops.buffers import Argument, Buffer
from paddlefx.lowering.loops.packing import Packer
from paddlefx.lowering.loops.scalars import Affine, Axis, Load, Op, points
from paddlefx.lowering.loops.stages import Flow, Stage, Step, expand, leaves
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import maximum


@dataclass(frozen=True)
class KernelSource:
    """All that a kernel's machine code depends on, besides the card and Triton."""

    name: str
    text: str
    types: tuple[str, ...]
    warps: int
    pipeline_depth: int


@dataclass(frozen=True)
class Variant:
    """A kernel for one tile, and what to call it with."""

    source: KernelSource
    programs: Size
    operands: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    stage: Stage
    variants: Sequence[Variant]
    """The smallest tile first. A call takes the largest that fills the card."""

    messages: Sequence[str]
    is_guarded: bool
    """It stores into the caller's state, so it waits for every check, and runs only if all pass."""

    @property
    def name(self) -> str:
        return self.variants[0].source.name

    @property
    def buffers(self) -> list[Buffer]:
        return [operand for operand in self.variants[0].operands if isinstance(operand, Buffer)]


def generate(
    steps: Sequence[Step], card: Card, precision: Precision, is_wide: bool
) -> list[Flow[KernelLaunch]]:
    """Indices have 64 bits if `is_wide`, and otherwise 32, which is faster."""
    packer, has_checks = Packer(), any(stage.has_check for stage in leaves(steps))

    def launch_of(stage: Stage) -> list[KernelLaunch]:
        messages: list[str] = []
        templates = templates_for(stage, card, precision, packer)
        target = stage.targets[0].buffer
        is_guarded = has_checks and target.is_state and isinstance(target, Argument)
        variants = [
            _variant(each, KernelWriter(each.name, is_wide, messages), is_guarded)
            for each in templates
        ]
        return [KernelLaunch(stage, variants, messages, is_guarded)]

    return expand(steps, launch_of)


def _variant(template: Template, writer: KernelWriter, is_guarded: bool) -> Variant:
    if is_guarded:
        writer.return_after_a_fault()
    template.emit(writer.index("tl.program_id(0)"))
    types, tuning = tuple(writer.operands.values()), (template.warps, template.pipeline_depth)
    source = KernelSource(template.name, writer.finish(), types, *tuning)
    return Variant(source, template.programs, tuple(writer.operands))


def index_bounds(stage: Stage) -> Iterator[Size]:
    """If all of these fit in 32 bits, so do the indices that matter."""
    yield points(stage.axes)
    yield from (buffer.count for buffer in stage.buffers)
    yield from (points(whole.over) for whole in stage.reductions)
    # An offset is below its buffer's count. Other indices are numbers that the program sees.
    users = [scalar for scalar in stage.scalars if not isinstance(scalar, Load)]
    for index in (*stage.values, *(operand for user in users for operand in user.operands)):
        if isinstance(index, Affine):
            yield _reach(index)


def _reach(index: Affine) -> Size:
    """A bound on an index's magnitude, leaving out terms that are data, and have 64 bits."""
    total = maximum(index.offset, -index.offset)
    for term, coefficient in index.terms:
        match term:
            case Axis():
                most = term.extent
            case Op("quotient", [Affine() as dividend, Affine(offset=divisor)]):
                most = _reach(dividend) // maximum(divisor, 1)
            case _:
                most = 1
        total = total + maximum(coefficient, -coefficient) * most
    return total
