"""A compiled graph on a GPU, and the call that runs it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence

from paddlefx.lowering.backend import Memory
from paddlefx.lowering.cuda.binaries import ALIGNMENT
from paddlefx.lowering.cuda.launches import KernelLaunch, generate, index_bounds
from paddlefx.lowering.cuda.runtime.devices import arena_on
from paddlefx.lowering.cuda.runtime.gpu import Copy
from paddlefx.lowering.cuda.runtime.plan import Plan
from paddlefx.lowering.cuda.runtime.program import GpuProgram, size_function
from paddlefx.lowering.cuda.target import Precision
from paddlefx.lowering.loops.buffers import estimate
from paddlefx.lowering.loops.scalars import axes_of, points
from paddlefx.lowering.loops.stages import Loop, Stage, Step
from paddlefx.lowering.timing import Timing, kernel_timing
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import Symbol, evaluate, symbols_of
from paddlefx.paddle_dialect.support.errors import SizeOverflow, run_time_fault
from paddlefx.paddle_dialect.support.locks import fork_safe_lock

MOST_PLANS = 32
NARROW_LIMIT = 2**31 - 2**20  # the last block of an axis runs past its end


class CudaRoutine:
    """Takes the addresses of tensors in `memory`. Those on the host are copied in and out."""

    def __init__(
        self, steps: Sequence[Step], symbols: Sequence[Symbol], precision: Precision, memory: Memory
    ) -> None:
        self._steps, self._symbols, self._precision = steps, symbols, precision
        self._memory, self._is_on_host = memory, memory.device.kind == "cpu"
        self._arena = arena_on(memory.device.index)
        self._gpu = self._arena.gpu
        bounds = list(dict.fromkeys(_bounds(steps, {})))
        self._bounds = size_function(bounds, symbols)
        self._programs: dict[bool, GpuProgram] = {}
        self._plans: dict[object, tuple[GpuProgram, Plan]] = {}
        self._lock = fork_safe_lock()
        self._first = self._program(max(map(estimate, bounds), default=0))

    @property
    def launches(self) -> Sequence[KernelLaunch]:
        return self._first.launches

    def _program(self, largest_index: int) -> GpuProgram:
        if largest_index >= 2**63:
            raise SizeOverflow("a tensor's size overflows 64 bits")
        is_wide = largest_index >= NARROW_LIMIT
        if is_wide not in self._programs:
            actions = generate(self._steps, self._gpu.card, self._precision, is_wide)
            self._programs[is_wide] = GpuProgram(actions, self._symbols, self._gpu)
        return self._programs[is_wide]

    def reload_weights(self) -> None:
        with self._lock:
            for program in self._programs.values():
                program.reload_weights()

    def __call__(self, *arguments: int) -> None:
        self._execute(arguments, lambda plan: plan.run(self._gpu))

    def profile(self, *arguments: int) -> list[Timing]:
        gpu, times = self._gpu, dict[KernelLaunch, list[float]]()

        def run(plan: Plan) -> None:
            for sized, call in zip(plan.launches, plan.calls, strict=True):
                seconds = gpu.seconds(functools.partial(gpu.launch, call))
                times.setdefault(sized.launch, []).append(seconds)

        self._execute(arguments, run)
        known = dict(zip(self._symbols, self._values(arguments), strict=True))
        return [_timing(launch, seconds, known) for launch, seconds in times.items()]

    def _values(self, arguments: tuple[int, ...]) -> tuple[int, ...]:
        return arguments[len(arguments) - len(self._symbols) :]

    def _plan(self, arguments: tuple[int, ...]) -> tuple[GpuProgram, Plan]:
        # Kernels cannot take a slice that starts at an odd place, so that is copied too.
        values, addresses = self._values(arguments), (x.position for x in self._first.arguments)
        odd = () if self._is_on_host else tuple(p for p in addresses if arguments[p] % ALIGNMENT)
        with self._lock:
            if (found := self._plans.pop((values, odd), None)) is None:
                program = self._program(max(self._bounds(*values), default=0))
                staged = [self._is_on_host or x.position in odd for x in program.arguments]
                found = program, Plan(program, values, staged)
                if len(self._plans) >= MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
            self._plans[values, odd] = found  # the least recently used comes first
        return found

    def _execute(self, arguments: tuple[int, ...], run: Callable[[Plan], None]) -> None:
        (program, plan), gpu, is_on_host = self._plan(arguments), self._gpu, self._is_on_host
        inward, outward = (Copy.TO_DEVICE, Copy.TO_HOST) if is_on_host else (Copy.ON_DEVICE,) * 2
        fault, has_checks = ctypes.c_int32(), len(program.messages) > 1
        weights = program.weights
        with gpu.turn(gpu.stream if is_on_host else self._memory.stream()):
            arena = self._arena.reserve(plan.arena_bytes, plan)
            plan.bind(arena, weights.addresses, arguments)
            if has_checks:
                gpu.clear_word(arena)
            for buffer, size in plan.staged.items():
                if buffer not in program.written:
                    gpu.copy(arena + plan.offsets[buffer], arguments[buffer.position], size, inward)
            run(plan)
            for buffer, size in plan.staged.items():
                if buffer in program.written:
                    gpu.copy(
                        arguments[buffer.position], arena + plan.offsets[buffer], size, outward
                    )
            if has_checks:
                gpu.copy(ctypes.addressof(fault), arena, 4, Copy.TO_HOST)
            if has_checks or is_on_host:
                gpu.wait()
        if fault.value:
            raise run_time_fault(program.messages[fault.value])


def _bounds(steps: Sequence[Step], counters: dict[Symbol, Size]) -> Iterator[Size]:
    """A loop's counter stands at its highest."""
    for step in steps:
        if isinstance(step, Loop):
            yield from _bounds(step.body, counters | {step.counter: step.trips})
        else:
            assert isinstance(step, Stage)
            for bound in index_bounds(step):
                yield evaluate(bound, {symbol: symbol for symbol in symbols_of(bound)} | counters)


def _timing(launch: KernelLaunch, seconds: Sequence[float], known: dict[Symbol, int]) -> Timing:
    stage = launch.stage
    terms = sum(points([*axes_of(whole), *whole.over]) for whole in stage.reductions)
    costs = 2 * terms, stage.bytes_moved, len(seconds)
    return kernel_timing(launch.name, stage.sources, sum(seconds), costs, known)
