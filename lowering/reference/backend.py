"""The interpreter as a back end."""

from paddlefx.lowering import linalg
from paddlefx.lowering.backend import CompileOptions, Device, Runner
from paddlefx.lowering.reference.routine import ReferenceRoutine
from paddlefx.lowering.routines import LinalgBackend, routine_runner
from paddlefx.paddle_dialect import Graph


class ReferenceBackend(LinalgBackend):
    name = "reference"

    def takes(self, device: Device) -> bool:
        return device.kind == "cpu"

    def compile(self, graph: Graph, options: CompileOptions) -> Runner:
        lowered = linalg.lower(graph)
        return routine_runner(graph, lowered, ReferenceRoutine(graph, lowered), options.memory)


BACKEND = ReferenceBackend()
