"""From a pure graph to a runner: passes, then pieces, then a back end for each piece."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from paddlefx._runtime import pipelines
from paddlefx._runtime.control import control_runner, has_control_flow
from paddlefx._runtime.partition import Piece, chain, partition
from paddlefx._runtime.routines import Routine, routine_runner, whole
from paddlefx._runtime.runner import Runner
from paddlefx._runtime.specialization import Variants
from paddlefx._runtime.timing import time_whole
from paddlefx.lowering import cpu, linalg, reference
from paddlefx.lowering import paddle as kernels
from paddlefx.paddle_dialect import Graph, Node, Tensor
from paddlefx.paddle_dialect.ir.interpret import rebuild
from paddlefx.paddle_dialect.support.collector import collector_paused
from paddlefx.paddle_dialect.support.errors import CompileError, PaddlefxError, is_run_time_fault
from paddlefx.paddle_dialect.support.stats import COUNTERS

_ROUTINE_COMPILERS: dict[str, Callable[[linalg.Lowered], Routine]] = {
    "native": cpu.compile_routine,
    "reference": reference.compile_routine,
}


@dataclass
class Compiler:
    backend: str
    place: Any
    passes: pipelines.Passes | None
    full_graph: bool
    statistics: pipelines.Statistics | None = None
    """What the passes did to the latest graph."""

    fallbacks: list[Node] = field(default_factory=list)
    """Its nodes that the back end left to Paddle."""

    def compile(self, graph: Graph) -> Runner:
        """Takes the graph over. Inputs are not checked against the sizes that it fixes."""
        build = functools.partial(self._or_eager, self._whole)
        if all(isinstance(given, Tensor) and given.is_static for given in graph.inputs):
            return build(graph)
        variants = Variants(graph, build)
        return Runner(variants.run, variants.reload_weights)

    def _whole(self, graph: Graph) -> Runner:
        if has_control_flow(graph):
            return control_runner(graph, functools.partial(self._or_eager, self._whole))
        device = "cpu" if self.place.is_cpu_place() else "gpu" if self.place.is_gpu_place() else ""
        self.statistics = pipelines.optimize(graph, self.backend, device, self.passes)
        if self.backend == "paddle":
            return self._kernels(graph)
        self.fallbacks = [node for node in graph.nodes() if not linalg.supports(node)]
        COUNTERS.fallback_ops.update(node.label for node in self.fallbacks)
        if not self.fallbacks:
            return self._routine(graph)
        pieces = partition(graph, linalg.supports)
        return chain(graph, pieces, [self._piece(piece) for piece in pieces])

    def _piece(self, piece: Piece) -> Runner:
        if not piece.is_ours:
            return self._kernels(piece.graph)
        # Paddle's kernels have the last word on their results' shapes, so those are checked.
        variants = Variants(piece.graph, functools.partial(self._or_eager, self._routine))
        return Runner(variants.run, variants.reload_weights)

    def _kernels(self, graph: Graph) -> Runner:
        compiled = kernels.compile_graph(graph, self.place, strict=self.full_graph)
        run = functools.partial(time_whole, "paddle", graph, compiled)
        return Runner(run, compiled.reload_weights)

    def _routine(self, graph: Graph) -> Runner:
        lowered = linalg.lower(graph)
        if self.backend == "native" and graph.donated:
            tensors = [i for i, given in enumerate(graph.inputs) if isinstance(given, Tensor)]
            phases = cpu.compile_phases(lowered, list(map(tensors.index, graph.donated)))
            return routine_runner(graph, lowered, phases)
        routine = _ROUTINE_COMPILERS[self.backend](lowered)
        return routine_runner(graph, lowered, whole(graph, routine))

    @collector_paused()
    def _or_eager(self, build: Callable[[Graph], Runner], graph: Graph) -> Runner:
        """A fault of the compiler's must not stop a program that runs without it."""
        try:
            return build(rebuild(graph))
        except Exception as error:
            if is_run_time_fault(error):
                if self.passes == ():
                    raise
                # Folding met a failing check. Unfolded, it fails if and when the graph gets to it.
                return replace(self, passes=()).compile(graph)
            self.report_failure(error)
            COUNTERS.fallback_ops.update(node.label for node in graph.nodes())
            return self._kernels(graph)

    def report_failure(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, PaddlefxError) else repr(error)
        message = f"the {self.backend} back end failed to compile a graph: {cause}"
        if self.full_graph:
            raise CompileError(message) from error
        warnings.warn(f"paddlefx: {message}. It runs eagerly.", RuntimeWarning, stacklevel=2)
