"""A graph's kernels and weights on one GPU, and the sizes of everything in a call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from paddlefx.lowering.cuda.launches import KernelLaunch, Variant
from paddlefx.lowering.cuda.runtime.gpu import Allocation, Copy, Gpu
from paddlefx.lowering.host.pages import aligned
from paddlefx.lowering.loops.arena import plan_regions
from paddlefx.lowering.loops.buffers import Argument, Buffer, Weight
from paddlefx.lowering.loops.recipes import entry_for
from paddlefx.lowering.loops.stages import Flow, Fork, Loop, leaves
from paddlefx.lowering.store import Lease
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import Expr, Symbol, source

_GRAIN = 256  # as the driver aligns its allocations


def offsets_of(sizes: Iterable[int]) -> list[int]:
    """Where blocks of these sizes start when laid end to end, and then where they end."""
    return [0, *itertools.accumulate(aligned(size, _GRAIN) for size in sizes)]


def size_function(sizes: Iterable[Size], symbols: Sequence[Symbol]) -> Callable[..., list[int]]:
    """From the symbols' values to the sizes'. Every new shape waits for this, so it is compiled."""
    names = {symbol: f"s{position}" for position, symbol in enumerate(symbols)}
    listed = ", ".join(source(size, names.__getitem__) for size in sizes)
    function: Callable[..., list[int]] = eval(f"lambda {', '.join(names.values())}: [{listed}]")
    return function


class SizedLaunch(NamedTuple):
    launch: KernelLaunch
    variant: Variant
    programs: int
    sizes: Sequence[int]
    """The values of those operands that are sizes."""


class DeviceWeights(NamedTuple):
    addresses: dict[Buffer, int]
    copies: list[Allocation]


class GpuProgram:
    def __init__(
        self, actions: Sequence[Flow[KernelLaunch]], symbols: Sequence[Symbol], gpu: Gpu
    ) -> None:
        self._actions, self.symbols, self._gpu = actions, tuple(symbols), gpu
        self.launches = list(leaves(actions))
        self.kernels = gpu.load(each.source for x in self.launches for each in x.variants)
        buffers = dict.fromkeys(buffer for launch in self.launches for buffer in launch.buffers)
        self.arguments = [buffer for buffer in buffers if isinstance(buffer, Argument)]
        self.written = {launch.stage.targets[0].buffer for launch in self.launches}
        self.regions = plan_regions(actions)

        # A kernel notes a failed check by `atomic_max`, so the first in order has the top code.
        self.messages = ["", *(text for x in reversed(self.launches) for text in x.messages[::-1])]
        counts = itertools.accumulate(len(launch.messages) for launch in reversed(self.launches))
        self.fault_codes = dict(zip(reversed(self.launches), counts, strict=True))

        self._weights = [buffer for buffer in buffers if isinstance(buffer, Weight)]
        self._lease: Lease[DeviceWeights] = Lease()
        self._functions: dict[object, Callable[..., list[int]]] = {}
        self.reload_weights()

    @property
    def weights(self) -> DeviceWeights:
        return self._lease.loaded or self.reload_weights()

    def reload_weights(self) -> DeviceWeights:
        """Upload those that have changed. Graphs share their copies through the store."""
        return self._lease.load(self._link)

    def _link(self) -> DeviceWeights:
        copies = [
            entry_for(weight, self._lease, id(self._gpu)).current(partial(self._upload, weight))
            for weight in self._weights
        ]
        pairs = zip(self._weights, copies, strict=True)
        return DeviceWeights({weight: copy.address for weight, copy in pairs}, copies)

    def _upload(self, weight: Weight, stale: Allocation | None) -> Allocation:
        array = np.asarray(weight.fetch(), weight.dtype.numpy, order="C")
        copy = stale or self._gpu.allocate(array.nbytes)
        with self._gpu.turn(self._gpu.stream):
            self._gpu.copy(copy.address, array.ctypes.data, array.nbytes, Copy.TO_DEVICE)
            self._gpu.wait()
        return copy

    def _sizes(
        self, key: object, sizes: Iterable[Size], symbols: Sequence[Symbol], values: Sequence[int]
    ) -> list[int]:
        if key not in self._functions:
            self._functions[key] = size_function(sizes, symbols)
        return self._functions[key](*values)

    def argument_bytes(self, values: Sequence[int]) -> list[int]:
        return self._sizes("arguments", (x.bytes for x in self.arguments), self.symbols, values)

    def region_bytes(self, values: Sequence[int]) -> list[int]:
        sizes = (buffer.bytes for region in self.regions for buffer in region.buffers)
        each = iter(self._sizes("regions", sizes, self.symbols, values))
        return [max(itertools.islice(each, len(region.buffers))) for region in self.regions]

    def unroll(self, values: Sequence[int]) -> Iterator[SizedLaunch]:
        """The launches of a call, with its loops unrolled, less those that have nothing to do."""
        return self._unroll(self._actions, self.symbols, values)

    def _unroll(
        self,
        actions: Sequence[Flow[KernelLaunch]],
        symbols: Sequence[Symbol],
        values: Sequence[int],
    ) -> Iterator[SizedLaunch]:
        for action in actions:
            assert not isinstance(action, Fork)
            if isinstance(action, Loop):
                (trips,) = self._sizes(action, [action.trips], symbols, values)
                for trip in range(trips):
                    yield from self._unroll(
                        action.body, (*symbols, action.counter), (*values, trip)
                    )
                continue
            for variant in reversed(action.variants):
                wanted = variant.programs, *(x for x in variant.operands if isinstance(x, Expr))
                programs, *sizes = self._sizes(id(variant), wanted, symbols, values)
                if self._gpu.card.is_filled_by(programs):
                    break
            if programs > 0:
                yield SizedLaunch(action, variant, programs, sizes)
