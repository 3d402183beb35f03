"""A compiled graph: its program, machine code and weights, and the call that runs them."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddlefx.lowering.cpu.launches import Launch
from paddlefx.lowering.cpu.probe import host_limits
from paddlefx.lowering.cpu.runtime.assembler import LaunchProgram
from paddlefx.lowering.cpu.runtime.interpreter import CALL_WORDS, FAULT_BITS, Header, entry_point
from paddlefx.lowering.cpu.runtime.threads import pool_address
from paddlefx.lowering.cpu.runtime.weights import load_weights
from paddlefx.lowering.host import heap
from paddlefx.lowering.host.pages import Pages
from paddlefx.lowering.llvm import jit
from paddlefx.lowering.llvm.target import Target
from paddlefx.lowering.progress import with_progress
from paddlefx.lowering.store import Lease
from paddlefx.lowering.timing import Timing, kernel_timing
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.sizes.expressions import Symbol
from paddlefx.paddle_dialect.support.errors import run_time_fault

# One for each call that has been in flight at once, shared by all routines. A call that needs more
# takes long enough to afford a visit to the heap.
_SMALL_WORKSPACE = 16 << 20
_idle_workspaces: list[Pages] = []


class _Image(NamedTuple):
    """A program and the arrays that it points to, which a call keeps alive through a reload."""

    address: int
    words: NDArray[np.int64]
    arrays: list[Array]


def load_kernels(launches: Sequence[Launch], target: Target) -> list[jit.Library]:
    return [jit.load(launch.text, ["kernel"], target) for launch in with_progress(launches)]


class NativeRoutine:
    """Call it with the addresses of the tensor inputs and outputs, then the symbols' values."""

    def __init__(self, program: LaunchProgram, symbols: Sequence[Symbol], target: Target) -> None:
        self._program, self._symbols = program, symbols
        self._libraries = load_kernels(program.launches, target)
        for place, library in zip(program.kernel_places, self._libraries, strict=True):
            program.words[place] = library.address("kernel")
        self._pack_call = struct.Struct(f"{CALL_WORDS + program.words[Header.ARGUMENTS]}q").pack
        self._run = entry_point()
        self._lease: Lease[_Image] = Lease()
        self.reload_weights()

    @property
    def launches(self) -> Sequence[Launch]:
        return self._program.launches

    def profile(self, *arguments: int) -> list[Timing]:
        nanoseconds = np.zeros(len(self.launches), np.int64)
        self(*arguments, times=nanoseconds.ctypes.data)
        known = dict(zip(reversed(self._symbols), reversed(arguments), strict=False))

        def timing(launch: Launch, repeats: Size, seconds: float) -> Timing:
            costs = launch.work.flops, launch.bytes_moved, repeats
            return kernel_timing(launch.name, launch.sources, seconds, costs, known, host_limits)

        return list(map(timing, self.launches, self._program.repeats, (nanoseconds / 1e9).tolist()))

    def __call__(self, *arguments: int, times: int = 0) -> None:
        image, pool = self._lease.loaded or self._lease.load(self._link), pool_address()
        try:
            small = _idle_workspaces.pop()
        except IndexError:
            small = Pages(_SMALL_WORKSPACE)
        try:
            call = image.address, small.address, small.size, pool, times
            status = self._run(self._pack_call(*call, *arguments))
        finally:
            _idle_workspaces.append(small)
        while status < 0:
            large = heap.HEAP.workspace(-status)
            call = image.address, large.ctypes.data, large.size, pool, times
            status = self._run(self._pack_call(*call, *arguments))
        if status:
            step, number = divmod(status, 1 << FAULT_BITS)
            raise run_time_fault(self.launches[step].messages[number - 1])

    def reload_weights(self) -> None:
        """Find each weight again, and pack those that have changed. Nothing is compiled."""
        self._lease.load(self._link)

    def _link(self) -> _Image:
        places, words = self._program.weight_places, self._program.words.copy()
        arrays = load_weights(list(places), self._lease)
        words[list(places.values())] = [array.ctypes.data for array in arrays]
        return _Image(words.ctypes.data, words, arrays)
