"""Reads a running sum or product as one stage: its steps are too short to launch one by one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.dialects.linalg.ops import FillOp, GenericOp
from xdsl.ir import Operation, SSAValue

from paddlefx.lowering.linalg.lowered import Lowered
from paddlefx.lowering.loops.bodies import constant_of, dtype_of, generic_value
from paddlefx.lowering.loops.buffers import Buffer, Temporary
from paddlefx.lowering.loops.scalars import (
    Affine,
    Load,
    Running,
    Scalar,
    Variable,
    affine,
    substitute,
)


@dataclass(frozen=True)
class RunningLoop:
    """The parts of a loop of the form that `Lowered` calls running."""

    loop: scf.ForOp
    start: FillOp
    reads: Sequence[tensor.ExtractSliceOp]
    step: GenericOp
    write: tensor.InsertSliceOp

    def element(
        self, at: tuple[Affine, ...], lowered: Lowered, buffers: Mapping[SSAValue, Buffer]
    ) -> tuple[tuple[Affine, ...], Running]:
        """Where the result that is computed at `at` belongs, and its value."""
        induction, _, carried = self.loop.body.block.args
        axis = self.write.static_offsets.get_values().index(DYNAMIC_INDEX)
        is_forward = lowered.size(self.write.offsets[0]) == lowered.size(induction)
        position = at[axis] if is_forward else affine(lowered.size(self.loop.ub) - 1) - at[axis]
        place, in_slice = ((*at[:axis], i, *at[axis + 1 :]) for i in (position, affine(0)))

        state = Variable(dtype_of(carried))
        slices = {x: Temporary(lowered.shape(x), dtype_of(x)) for x in self.step.operands}
        known: dict[Scalar, Scalar] = {Load(slices[carried], in_slice): state}
        for read in self.reads:
            rank = len(lowered.shape(read.result))
            known[Load(slices[read.result], in_slice[:rank])] = Load(
                buffers[read.source], place[:rank]
            )
        (term,) = substitute([generic_value(self.step, in_slice, lowered, slices)], known)
        initial = constant_of(self.start.operands[0])
        return place, Running(at[axis], state, initial, term, self.write.source is carried)


def _is_elementwise(step: GenericOp) -> bool:
    """An operand may lack the last axes."""
    *read, written = (indexing.data for indexing in step.indexing_maps)
    return written.num_dims == len(written.results) and all(
        each.results == written.results[: len(each.results)] for each in read
    )


def match_running(op: Operation) -> RunningLoop | None:
    if not isinstance(op, scf.ForOp) or len(op.iter_args) != 2 or op.results[1].first_use:
        return None
    kinds = tensor.ExtractSliceOp | GenericOp | tensor.InsertSliceOp
    body = [inner for inner in op.body.block.ops if isinstance(inner, kinds)]
    match op.iter_args[1].owner, body:
        case FillOp() as start, [*others, GenericOp() as step, tensor.InsertSliceOp() as write]:
            reads = [read for read in others if isinstance(read, tensor.ExtractSliceOp)]
            inside = {op.body.block.args[-1], *(read.result for read in reads)}
            if reads == others and inside == set(step.inputs) and _is_elementwise(step):
                return RunningLoop(op, start, reads, step, write)
    return None
