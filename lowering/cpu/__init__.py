"""The native back end: from linalg to vector machine code, run in one call on all cores."""

from collections.abc import Collection
from dataclasses import replace

from paddlefx.lowering.cpu.launches import Action, generate, optimize
from paddlefx.lowering.cpu.phases import Phase, cut_into_phases
from paddlefx.lowering.cpu.program_cache import cached
from paddlefx.lowering.cpu.runtime.assembler import Program, assemble
from paddlefx.lowering.cpu.runtime.routine import Routine, load_kernels
from paddlefx.lowering.cpu.runtime.threads import get_num_threads, set_num_threads
from paddlefx.lowering.linalg.lowered import Lowered
from paddlefx.lowering.llvm.target import Target, host_target
from paddlefx.lowering.loops.bufferization import import_function

__all__ = [
    "Phase",
    "Routine",
    "compile_phases",
    "compile_routine",
    "get_num_threads",
    "set_num_threads",
]


def compile_routine(lowered: Lowered, target: Target | None = None) -> Routine:
    target = replace(target or host_target(), threads=get_num_threads())
    return Routine(cached(lowered, target, lambda: build_program(lowered, target)), target)


def compile_phases(lowered: Lowered, donated: Collection[int]) -> list[Phase[Routine]]:
    """For a caller that frees the tensor inputs at these positions as soon as it may."""
    target = replace(host_target(), threads=get_num_threads())
    phases = cached(lowered, (target, donated), lambda: _build_phases(lowered, target, donated))
    # Loaded together, the kernels are counted together for whoever is waiting.
    _loaded = load_kernels([launch for each in phases for launch in each.work.launches], target)
    return [phase.doing(Routine(phase.work, target)) for phase in phases]


def build_program(lowered: Lowered, target: Target) -> Program:
    """Everything short of machine code, so the target need not be one that this machine runs."""
    actions, buffers = _actions(lowered, target)
    return assemble(actions, buffers, lowered.symbols)


def _build_phases(
    lowered: Lowered, target: Target, donated: Collection[int]
) -> list[Phase[Program]]:
    actions, buffers = _actions(lowered, target)
    inputs = buffers - len(lowered.function.function_type.outputs)
    return [
        phase.doing(assemble(phase.work, len(phase.arguments), lowered.symbols))
        for phase in cut_into_phases(actions, inputs, buffers - inputs, donated)
    ]


def _actions(lowered: Lowered, target: Target) -> tuple[list[Action], int]:
    steps, buffers = import_function(lowered)
    steps = optimize(steps, target)
    return generate(steps, target), buffers
