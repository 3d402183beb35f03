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
from paddlefx.lowering.cpu.runtime.interpreter import FAULT_BITS, Header, entry_point
from paddlefx.lowering.cpu.runtime.threads import pool_address
from paddlefx.lowering.host import heap
from paddlefx.lowering.host.pages import Pages, aligned
from paddlefx.lowering.llvm import jit
from paddlefx.lowering.llvm.target import Target
from paddlefx.lowering.loops.buffers import Weight, estimate
from paddlefx.lowering.progress import with_progress
from paddlefx.lowering.timing import Timing
from paddlefx.paddle_dialect import Origin, Size
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.sizes.expressions import Symbol, evaluate, symbols_of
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
        self._pack_arguments = struct.Struct(f"{program.words[Header.ARGUMENTS]}q").pack
        self._run = entry_point()
        self._packed = _allocate_packed(list(program.weight_places))
        self.reload_weights()

    @property
    def launches(self) -> Sequence[Launch]:
        return self._program.launches

    def __call__(self, *arguments: int) -> None:
        self._execute(self._pack_arguments(*arguments), 0)

    def profile(self, *arguments: int) -> list[Timing]:
        nanoseconds = np.zeros(len(self.launches), np.int64)
        self._execute(self._pack_arguments(*arguments), nanoseconds.ctypes.data)
        known = dict(zip(reversed(self._symbols), reversed(arguments), strict=False))

        def value(size: Size) -> int:
            """A loop's counter is taken to be 0."""
            return evaluate(size, {symbol: known.get(symbol, 0) for symbol in symbols_of(size)})

        def timing(launch: Launch, repeats: Size, seconds: float) -> Timing:
            labels = tuple(dict.fromkeys(source.op for source in launch.sources))
            origin = launch.sources[0].origin if launch.sources else Origin()
            costs = value(launch.work.flops), value(launch.bytes_moved), value(repeats)
            return Timing(launch.name, labels, origin, seconds, *costs, limits=host_limits)

        return list(map(timing, self.launches, self._program.repeats, (nanoseconds / 1e9).tolist()))

    def _execute(self, arguments: bytes, times: int) -> None:
        image, pool = self._image, pool_address()
        try:
            small = _idle_workspaces.pop()
        except IndexError:
            small = Pages(_SMALL_WORKSPACE)
        try:
            status = self._run(image.address, arguments, small.address, small.size, pool, times)
        finally:
            _idle_workspaces.append(small)
        while status < 0:
            large = heap.HEAP.workspace(-status)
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
    block, start = Pages(sum(aligned(estimate(weight.bytes)) for weight in packed)), 0
    arrays: dict[Weight, Array] = {}
    for weight in packed:
        arrays[weight] = block.array(start, list(map(estimate, weight.shape)), weight.dtype.numpy)
        start += aligned(arrays[weight].nbytes)
    return arrays
