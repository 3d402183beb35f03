"""The native back end: from linalg to vector machine code, run in one call on all cores."""

from dataclasses import replace

from paddlefx.lowering.linalg.lowered import Lowered

from .assembler import Program, assemble
from .launches import generate, optimize
from .llvm.target import Target, host_target
from .loops.importer import import_function
from .machine.threads import get_num_threads, set_num_threads
from .program_cache import cached_program
from .routine import Routine

__all__ = ["Routine", "compile_routine", "get_num_threads", "set_num_threads"]


def compile_routine(lowered: Lowered, target: Target | None = None) -> Routine:
    target = replace(target or host_target(), threads=get_num_threads())
    return Routine(cached_program(lowered, target, lambda: build_program(lowered, target)), target)


def build_program(lowered: Lowered, target: Target) -> Program:
    """Everything short of machine code, so the target need not be one that this machine runs."""
    steps, buffers = import_function(lowered)
    return assemble(generate(optimize(steps, target), target), buffers, lowered.symbols)
