"""The interpreter as a back end."""

from collections.abc import Sequence

from paddlefx.lowering import linalg
from paddlefx.lowering.backend import Backend, CompileOptions, Device, Runner
from paddlefx.lowering.reference.routine import ReferenceRoutine
from paddlefx.lowering.routines import routine_runner
from paddlefx.paddle_dialect import Graph, Node
from paddlefx.paddle_dialect.passes import pipelines


class ReferenceBackend(Backend):
    name = "reference"

    def takes(self, device: Device) -> bool:
        return device.kind == "cpu"

    def passes(self, device: Device, graph: Graph | None = None) -> Sequence[str]:
        return pipelines.NATIVE.passes

    def supports(self, node: Node) -> bool:
        return linalg.supports(node)

    def compile(self, graph: Graph, options: CompileOptions) -> Runner:
        lowered = linalg.lower(graph)
        return routine_runner(graph, lowered, ReferenceRoutine(graph, lowered), options.memory)


BACKEND = ReferenceBackend()
