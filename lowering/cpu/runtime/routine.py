"""A compiled graph: its program, machine code and weights, and the call that runs them."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddlefx.lowering.cpu.launches import Launch
from paddlefx.lowering.cpu.runtime.assembler import Program
from paddlefx.lowering.cpu.runtime.heap import HEAP
from paddlefx.lowering.cpu.runtime.interpreter import FAULT_BITS, Header, entry_point
from paddlefx.lowering.cpu.runtime.memory import Block, aligned
from paddlefx.lowering.cpu.runtime.threads import pool_address
from paddlefx.lowering.llvm import jit
from paddlefx.lowering.llvm.target import Target
from paddlefx.lowering.loops.buffers import Weight, estimate
from paddlefx.lowering.progress import with_progress
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.support.errors import run_time_fault

# One for each call that has been in flight at once, shared by all routines. A call that needs more
# takes long enough to afford a visit to the heap.
_SMALL_WORKSPACE = 16 << 20
_idle_workspaces: list[Block] = []


class _Image(NamedTuple):
    """A program and the arrays that it points to, which a call keeps alive through a reload."""

    address: int
    words: NDArray[np.int64]
    arrays: list[Array]


def load_kernels(launches: Sequence[Launch], target: Target) -> list[jit.Library]:
    return [jit.load(launch.text, ["kernel"], target) for launch in with_progress(launches)]


class Routine:
    """Call it with the addresses of the tensor inputs and outputs, then the symbols' values."""

    def __init__(self, program: Program, target: Target) -> None:
        self._program = program
        self._libraries = load_kernels(program.launches, target)
        for place, library in zip(program.kernel_places, self._libraries, strict=True):
            program.words[place] = library.address("kernel")
        self._pack_arguments = struct.Struct(f"{program.words[Header.ARGUMENTS]}q").pack
        self._run = entry_point()
        self._packed = _allocate_packed(list(program.weight_places))
        self.reload_weights()

    @property
    def launches(self) -> Sequence[Launch]:
        return self._program.launches

    @property
    def repeats(self) -> Sequence[Size]:
        """How often a call makes each of `launches`."""
        return self._program.repeats

    def __call__(self, *arguments: int) -> None:
        self._execute(self._pack_arguments(*arguments), 0)

    def time_launches(self, *arguments: int) -> NDArray[np.int64]:
        """Make a call, and return the nanoseconds that each of `launches` took."""
        times = np.zeros(len(self.launches), np.int64)
        self._execute(self._pack_arguments(*arguments), times.ctypes.data)
        return times

    def _execute(self, arguments: bytes, times: int) -> None:
        image, pool = self._image, pool_address()
        try:
            small = _idle_workspaces.pop()
        except IndexError:
            small = Block(_SMALL_WORKSPACE)
        try:
            status = self._run(image.address, arguments, small.address, small.size, pool, times)
        finally:
            _idle_workspaces.append(small)
        while status < 0:
            large = HEAP.workspace(-status)
            status = self._run(image.address, arguments, large.ctypes.data, large.size, pool, times)
        if status:
            step, number = divmod(status, 1 << FAULT_BITS)
            raise run_time_fault(self.launches[step].messages[number - 1])

    def reload_weights(self) -> None:
        """Read every weight again, and pack it if it needs that. Nothing is compiled."""
        words, arrays = self._program.words.copy(), []
        for weight, place in self._program.weight_places.items():
            if weight.is_packed:
                arrays.append(self._packed[weight])
                arrays[-1][...] = weight.fetch()
            else:
                arrays.append(np.asarray(weight.fetch(), order="C"))
            words[place] = arrays[-1].ctypes.data
        self._image = _Image(words.ctypes.data, words, arrays)


def _allocate_packed(weights: Sequence[Weight]) -> dict[Weight, Array]:
    """Packed weights lie in the order of their use, so that prefetching runs on to the next."""
    packed = [weight for weight in weights if weight.is_packed]
    block, start = Block(sum(aligned(estimate(weight.bytes)) for weight in packed)), 0
    arrays: dict[Weight, Array] = {}
    for weight in packed:
        arrays[weight] = block.array(start, list(map(estimate, weight.shape)), weight.dtype.numpy)
        start += aligned(arrays[weight].nbytes)
    return arrays
