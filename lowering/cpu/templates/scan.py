"""The template for running sums and products, whose elements must be computed in order."""

from __future__ import annotations

from paddlefx.lowering.cpu.templates.iteration import Lanes, sweep, vector_loop
from paddlefx.lowering.cpu.templates.kernel import KernelBuilder, Work
from paddlefx.lowering.cpu.templates.loop_nest import count_operations
from paddlefx.lowering.cpu.templates.points import Point
from paddlefx.lowering.llvm.target import Target
from paddlefx.lowering.llvm.values import Value
from paddlefx.lowering.loops.buffers import Buffer, ceil_div
from paddlefx.lowering.loops.order import in_memory_order, step_along
from paddlefx.lowering.loops.scalars import Running, Scalar, points
from paddlefx.lowering.loops.stages import Stage
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import product


class Scan:
    """Threads share the other axes. If the results are contiguous along one, it is vectorized."""

    name = "scan"

    def __init__(self, stage: Stage, running: Running, target: Target) -> None:
        self.stage, self.running = stage, running
        (result,) = stage.targets
        self.outer = in_memory_order([a for a in stage.axes if a not in running.along], result)
        is_contiguous = bool(self.outer) and step_along(result, self.outer[-1]) == 1
        self.lane = self.outer.pop() if is_contiguous else None
        self.width = 2 * target.lanes if is_contiguous else 1  # whole cache lines

    @property
    def buffers(self) -> list[Buffer]:
        return self.stage.buffers

    @property
    def _piece_extents(self) -> list[Size]:
        vectors = ceil_div(self.lane.extent, self.width) if self.lane else 1
        return [*(axis.extent for axis in self.outer), vectors]

    def work(self) -> Work:
        instructions, flops = count_operations(self.stage)
        cycles = ceil_div(2 * instructions, self.width)
        return Work(product(self._piece_extents), cycles, flops)

    def emit(self, kernel: KernelBuilder) -> None:
        root, extents = Point(kernel), list(map(kernel.size, self._piece_extents))
        pieces = kernel.share(kernel.size(product(self._piece_extents)))
        for *positions, vector in sweep(extents, *pieces):
            point = root.at(dict(zip(self.outer, positions, strict=True)))
            if (lane := self.lane) is None:
                self._run_along(point)
                continue
            start = vector * self.width
            stop = (start + self.width).min(kernel.size(lane.extent))
            for position, mask in vector_loop(start, stop, self.width, lane.extent):
                self._run_along(point.at({lane: position}, Lanes(lane, self.width, mask)))

    def _run_along(self, point: Point) -> None:
        running, kernel = self.running, point.kernel
        total = point.code.variable(point[running.initial].splat(self.width))
        extents = [kernel.size(axis.extent) for axis in running.along]
        for positions in sweep(extents, kernel.size(0), kernel.size(points(running.along))):
            bound: dict[Scalar, Value] = dict(zip(running.along, positions, strict=True))
            before = total.value
            here = point.at(bound | {running.state: before})
            total.value = after = here[running.term]
            result = before if running.is_exclusive else after
            here.at({running: result}).store(self.stage.targets[0], running)
