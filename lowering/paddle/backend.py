"""Paddle's own kernels as a back end, and as the fallback of the others."""

from collections.abc import Sequence

from paddlefx.lowering.backend import Backend, CompileOptions, Device, Memory, Runner, Value
from paddlefx.lowering.paddle.graphs import compile_graph, in_dynamic_mode
from paddlefx.lowering.paddle.memory import TensorMemory, memory_on
from paddlefx.lowering.paddle.tensors import cpu_place
from paddlefx.paddle_dialect import Graph, Node, ops
from paddlefx.paddle_dialect.passes import pipelines

# On a CPU these kernels save only the memory between the plain ops, and a call of one takes some
# tens of microseconds longer. Below this size, the C library reuses that memory for nothing.
_DENSE_FUSIONS = ("fc-fuse", "repeated-fc-relu-fuse", "squared-mat-sub-fuse")
_SMALL_BYTES = 128 << 10


class PaddleBackend(Backend):
    name = "paddle"
    uses_paddle_kernels = True

    def takes(self, device: Device) -> bool:
        return True

    def passes(self, device: Device, graph: Graph | None = None) -> Sequence[str]:
        if device.kind == "gpu":
            return pipelines.GPU.passes
        unprofitable = _DENSE_FUSIONS if graph and _has_only_small_products(graph) else ()
        return [name for name in pipelines.CPU.passes if name not in unprofitable]

    def supports(self, node: Node) -> bool:
        return True

    def compile(self, graph: Graph, options: CompileOptions) -> Runner:
        if not isinstance(options.memory, TensorMemory):
            return self._compile_for_foreign(graph, options.memory, options.strict)
        compiled = compile_graph(graph, options.memory.place, strict=options.strict)
        return Runner(compiled, compiled.reload_weights)

    def _compile_for_foreign(self, graph: Graph, memory: Memory, strict: bool) -> Runner:
        """Tensors that are not Paddle's are copied to its CPU tensors, and back."""
        own = memory_on(cpu_place())
        with in_dynamic_mode():
            runner = self.compile(graph, CompileOptions(own, strict=strict))

        def run(*inputs: Value | int) -> list[Value]:
            with in_dynamic_mode():
                moved = (
                    x if isinstance(x, int) else own.from_array(memory.to_array(x)) for x in inputs
                )
                return [memory.from_array(own.to_array(y)) for y in runner.run(*moved)]

        return Runner(run, runner.reload_weights)


BACKEND = PaddleBackend()


def _has_only_small_products(graph: Graph) -> bool:
    results = [node.result for node in graph.nodes() if node.op is ops.matmul]
    sizes = [result.numel * result.dtype.itemsize for result in results]
    return all(isinstance(size, int) and size < _SMALL_BYTES for size in sizes)
