"""Turns launches into a program for the native interpreter."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from paddlefx.lowering.cpu.launches import Action, Launch
from paddlefx.lowering.cpu.runtime.interpreter import Header, Opcode, Slot
from paddlefx.lowering.cpu.runtime.pool import LINE
from paddlefx.lowering.host.pages import ALIGNMENT
from paddlefx.lowering.loops.arena import plan_regions
from paddlefx.lowering.loops.buffers import Argument, Buffer, Weight
from paddlefx.lowering.loops.stages import Fork, Loop, leaves
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import Apply, Symbol

_FUNCTIONS = {"floordiv": Opcode.FLOOR_DIVIDE, "min": Opcode.MINIMUM, "max": Opcode.MAXIMUM}
_LARGEST = 2**63 - 1
_SKEW = 5 * ALIGNMENT  # between regions, so that equal offsets fall in different cache sets


@dataclass(frozen=True)
class LaunchProgram:
    """The interpreter's words, and where in them the addresses of kernels and weights belong."""

    words: NDArray[np.int64]
    launches: Sequence[Launch]
    repeats: Sequence[Size]
    kernel_places: Sequence[int]
    weight_places: dict[Weight, int]


def assemble(actions: Sequence[Action], buffers: int, symbols: Sequence[Symbol]) -> LaunchProgram:
    """A program that takes this many addresses, and then the symbols' values."""
    assembler = _Assembler(buffers, symbols)
    frame_bytes = assembler.new_slot()
    assembler.lay_out_workspace(actions, frame_bytes)
    assembler.run(actions)
    assembler.emit(Opcode.STOP)
    frame = assembler.frame
    frame[frame_bytes] = 8 * len(frame)
    words = np.array([len(frame), buffers + len(symbols), *frame, *assembler.code], np.int64)
    return LaunchProgram(
        words,
        list(leaves(actions)),
        list(_repeats(actions)),
        [Header.LENGTH + slot for slot in assembler.kernels],
        {weight: Header.LENGTH + slot for weight, slot in assembler.weights.items()},
    )


def _repeats(actions: Sequence[Action], outer: Size = 1) -> Iterator[Size]:
    for action in actions:
        if isinstance(action, Loop | Fork):
            yield from _repeats(
                action.body, outer * (action.trips if isinstance(action, Loop) else 1)
            )
        else:
            yield outer


class _Assembler:
    """Its methods take and return the numbers of slots."""

    def __init__(self, buffers: int, symbols: Sequence[Symbol]) -> None:
        self.frame = [0] * (Slot.ARGUMENTS + buffers + len(symbols))
        self.code: list[int] = []
        self.kernels: list[int] = []
        self.weights: dict[Weight, int] = {}
        self._temporaries: dict[Buffer, int] = {}
        self._constants: dict[int, int] = {}
        self._sizes: ChainMap[Size, int] = ChainMap(
            {symbol: slot for slot, symbol in enumerate(symbols, Slot.ARGUMENTS + buffers)}
        )

    def new_slot(self, value: int = 0) -> int:
        self.frame.append(value)
        return len(self.frame) - 1

    def emit(self, opcode: Opcode, *operands: int) -> None:
        self.code += [opcode, 2 + len(operands), *operands]

    def _apply(self, opcode: Opcode, *slots: int) -> int:
        def step(left: int, right: int) -> int:
            result = self.new_slot()
            self.emit(opcode, result, left, right)
            return result

        return functools.reduce(step, slots)

    def _size(self, size: Size) -> int:
        if isinstance(size, int):
            if size not in self._constants:
                self._constants[size] = self.new_slot(max(-_LARGEST, min(size, _LARGEST)))
            return self._constants[size]
        if size not in self._sizes:
            self._sizes[size] = self._compute(size)
        return self._sizes[size]

    def _compute(self, size: Size) -> int:
        assert not isinstance(size, int | Symbol), f"{size} is not among the graph's symbols"
        if isinstance(size, Apply):
            function = _FUNCTIONS[size.function]
            return self._apply(function, self._size(size.left), self._size(size.right))
        terms = []
        for monomial, coefficient in size.terms.items():
            factors: list[Size] = (
                [*monomial] if coefficient == 1 and monomial else [*monomial, coefficient]
            )
            terms.append(self._apply(Opcode.MULTIPLY, *map(self._size, factors)))
        return self._apply(Opcode.ADD, *terms)

    def _room_for(self, sizes: Iterable[Size], extra: int = 0) -> int:
        """Whole cache lines that hold any of these sizes."""
        sizes = list(dict.fromkeys(sizes))
        static = max((size for size in sizes if isinstance(size, int)), default=0)
        dynamic = [self._size(size) for size in sizes if not isinstance(size, int)]
        if not dynamic:
            return self._size(-(-static // ALIGNMENT) * ALIGNMENT + extra)
        return self._rounded(self._apply(Opcode.MAXIMUM, self._size(static), *dynamic), extra)

    def _rounded(self, size: int, extra: int = 0) -> int:
        padded = self._apply(Opcode.ADD, size, self._size(ALIGNMENT - 1 + extra))
        lines = self._apply(Opcode.FLOOR_DIVIDE, padded, self._size(ALIGNMENT))
        return self._apply(Opcode.MULTIPLY, lines, self._size(ALIGNMENT))

    def lay_out_workspace(self, actions: Sequence[Action], frame_bytes: int) -> None:
        """The frame comes first, then each thread's scratch memory, then the arena."""
        needs = [launch.work.scratch_bytes for launch in leaves(actions)]
        scratch = self._room_for(needs, _SKEW)
        self.emit(Opcode.ADD, Slot.SCRATCH_BYTES, scratch, self._size(0))
        self.emit(Opcode.ADD, Slot.SCRATCH, Slot.WORKSPACE, self._rounded(frame_bytes))
        all_scratch = self._apply(Opcode.MULTIPLY, scratch, Slot.THREADS)
        end = self._apply(Opcode.ADD, Slot.SCRATCH, all_scratch)
        for region in plan_regions(actions):
            room = self._room_for((buffer.bytes for buffer in region.buffers), _SKEW)
            self._centre(region.buffers, end, room)
            end = self._apply(Opcode.ADD, end, room)
        start = self._apply(Opcode.MULTIPLY, Slot.WORKSPACE, self._size(-1))
        self.emit(Opcode.RESERVE, self._apply(Opcode.ADD, end, start))

    def _centre(self, buffers: Sequence[Buffer], start: int, room: int) -> None:
        """Place each buffer in the middle of its region.

        Threads split a buffer evenly, so each then gets about the same addresses in every buffer
        of the region, and seldom stores to a line that is in another core's cache.
        """
        addresses: dict[Size, int] = {}
        for buffer in buffers:
            if buffer.bytes not in addresses:
                spare = self._apply(Opcode.ADD, room, self._size(-buffer.bytes))
                lines = self._apply(Opcode.FLOOR_DIVIDE, spare, self._size(2 * ALIGNMENT))
                margin = self._apply(Opcode.MULTIPLY, lines, self._size(ALIGNMENT))
                addresses[buffer.bytes] = self._apply(Opcode.ADD, start, margin)
            self._temporaries[buffer] = addresses[buffer.bytes]

    def run(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action, Loop):
                self._repeat(action)
            elif isinstance(action, Fork):
                self._fork(action.body)
            else:
                self._launch(action)

    def _operand(self, operand: Buffer | Size) -> int:
        match operand:
            case Argument():
                return Slot.ARGUMENTS + operand.position
            case Weight():
                if operand not in self.weights:
                    self.weights[operand] = self.new_slot()
                return self.weights[operand]
            case Buffer():
                return self._temporaries[operand]
        return self._size(operand)

    def _launch(self, launch: Launch) -> None:
        operands = [self._operand(operand) for operand in launch.operands]
        pieces, cycles = self._size(launch.work.pieces), self._size(launch.work.cycles)
        if launch.is_needed != 1:
            cycles = self._apply(Opcode.MULTIPLY, cycles, self._size(launch.is_needed))
        self.kernels.append(self.new_slot())
        self.emit(Opcode.LAUNCH, len(self.kernels) - 1, self.kernels[-1], pieces, cycles, *operands)

    def _fork(self, branches: Sequence[Action]) -> None:
        head = len(self.code)
        self.emit(Opcode.FORK, len(branches), *[0] * len(branches))
        for number, branch in enumerate(branches):
            self.code[head + 3 + number] = len(self.code) - head
            self._start_cache_line()
            # Branches run in any order, so none may read a size that another computes.
            self._sizes = self._sizes.new_child()
            self.run([branch])
            self._sizes = self._sizes.parents
            self.emit(Opcode.STOP)
        self.code[head + 1] = len(self.code) - head

    def _start_cache_line(self) -> None:
        """Keep the slots that one thread writes away from those that another reads."""
        self.frame += [0] * LINE
        self._constants = {}

    def _repeat(self, repeat: Loop[Launch]) -> None:
        zero, one, trips = self._size(0), self._size(1), self._size(repeat.trips)
        counter = self._apply(Opcode.ADD, zero, zero)
        # The body may not run, so the sizes that it computes are forgotten after it.
        self._sizes = self._sizes.new_child({repeat.counter: counter})
        head = len(self.code)
        self.emit(Opcode.JUMP_UNLESS_LESS, counter, trips, 0)
        exit_distance = len(self.code) - 1
        self.run(repeat.body)
        self.emit(Opcode.ADD, counter, counter, one)
        self.emit(Opcode.JUMP_UNLESS_LESS, zero, zero, head - len(self.code))
        self.code[exit_distance] = len(self.code) - head
        self._sizes = self._sizes.parents
