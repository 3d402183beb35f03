"""The kernel calls for one set of sizes. They are launched one by one, and later as one graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from paddlefx.lowering.cuda.runtime.gpu import CallGraph, Gpu, KernelCall
from paddlefx.lowering.cuda.runtime.program import GpuProgram, SizedLaunch, offsets_of
from paddlefx.lowering.cuda.templates.writer import FaultCode, Faults
from paddlefx.lowering.loops.buffers import Argument, Buffer


class Plan:
    """The arena holds the word for faults, the arguments that are `staged`, then the regions.

    Kernels use the other arguments where the caller has them.
    """

    def __init__(self, program: GpuProgram, values: Sequence[int], staged: Sequence[bool]) -> None:
        self._program = program
        self.launches = list(program.unroll(values))
        pairs = zip(program.arguments, program.argument_bytes(values), staged, strict=True)
        self.staged = {argument: size for argument, size, is_staged in pairs if is_staged}
        homes: list[list[Buffer]] = [[argument] for argument in self.staged]
        homes += [region.buffers for region in program.regions]
        sizes = [4, *self.staged.values(), *program.region_bytes(values)]
        _, *offsets, self.arena_bytes = offsets_of(sizes)
        self.offsets = {x: at for home, at in zip(homes, offsets, strict=True) for x in home}
        self._homes = {buffer: home[0] for home in homes for buffer in home}
        self._weights: dict[Buffer, int] = {}
        self.forget_addresses()

    def forget_addresses(self) -> None:
        self.calls: list[KernelCall] = []
        self._graph: CallGraph | None = None
        self._has_run = False
        self._uses: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each argument that is not staged, the calls and the words that hold its address."""

        self._addresses: dict[int, int] = {}
        self._changed: set[int] = set()

    def bind(self, arena: int, weights: dict[Buffer, int], addresses: Sequence[int]) -> None:
        if weights is not self._weights and weights != self._weights:
            self.forget_addresses()
        self._weights = weights
        if not self.calls:
            self._uses.clear()
            self.calls = [self._call(*each, arena) for each in enumerate(self.launches)]
        for position, uses in self._uses.items():
            if self._addresses.get(position) != addresses[position]:
                self._addresses.pop(position, None)  # in case Ctrl-C strikes halfway
                for number, word in uses:
                    self._changed.add(number)
                    self.calls[number].words[word] = addresses[position]
                self._addresses[position] = addresses[position]

    def run(self, gpu: Gpu) -> None:
        """A graph takes long to build, so a shape gets one only when it comes again."""
        if self._graph is None and self._has_run and len(self.calls) > 1:
            self._graph, self._changed = gpu.record(self.calls, list(self._dependencies())), set()
        if self._graph is None:
            for call in self.calls:
                gpu.launch(call)
        else:
            self._graph.launch(self._changed)
        self._changed, self._has_run = set(), True

    def _call(self, number: int, sized: SizedLaunch, arena: int) -> KernelCall:
        program, sizes, words = self._program, iter(sized.sizes), list[int]()
        for operand in sized.variant.operands:
            if operand is Faults:
                words.append(arena)
            elif operand is FaultCode:
                words.append(program.fault_codes[sized.launch])
            elif not isinstance(operand, Buffer):
                words.append(next(sizes))
            elif operand in self.offsets:
                words.append(arena + self.offsets[operand])
            elif isinstance(operand, Argument):
                self._uses[operand.position].append((number, len(words)))
                words.append(0)
            else:
                words.append(self._weights[operand])
        return KernelCall(program.kernels[sized.variant.source], sized.programs, words)

    def _dependencies(self) -> Iterator[list[int]]:
        """A call waits for the last write to what it uses, and for reads of what it writes."""
        checks: list[int] = []
        writer: dict[Buffer, int] = {}
        readers: dict[Buffer, list[int]] = defaultdict(list)
        for number, sized in enumerate(self.launches):
            target = sized.launch.stage.targets[0].buffer
            written, *used = (self._homes.get(x, x) for x in (target, *sized.launch.buffers))
            after = {*(writer[x] for x in used if x in writer), *readers.pop(written, ())}
            yield sorted(after.union(checks if sized.launch.is_guarded else ()))
            checks += [number] if sized.launch.messages else []
            writer[written] = number
            for home in {*used} - {written}:
                readers[home].append(number)
