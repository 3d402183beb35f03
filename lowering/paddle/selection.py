"""Choosing, for each fused op, between its kernel and its decomposition."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from paddle.base import core

from paddlefx.lowering.paddle.calls import lacks_kernel
from paddlefx.paddle_dialect import DType, Graph, Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ir.interpret import rebuild
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS, Device, FusedKernel, NanSign
from paddlefx.paddle_dialect.sizes.environment import hint_of
from paddlefx.paddle_dialect.sizes.expressions import bounds
from paddlefx.paddle_dialect.support.kernel_registry import registered_backends


@dataclass(frozen=True)
class FusionTarget:
    device: Device

    is_saved: bool = False
    """The program will run elsewhere, where nothing can be checked before a kernel starts."""

    runs_once: bool = False
    """The graph has effects, so it cannot start again without its fused kernels."""

    def refusal(self, node: Node) -> str | None:
        """What the node's kernel needs and does not get, if anything."""
        kernel, dtype = FUSIONS[node.op].kernel, node.result.dtype
        if dtype not in kernel.dtypes(self.device):
            return f"a {self.device} kernel for {dtype}"
        if not self.is_saved and not is_registered(kernel, self.device, dtype):
            return "a build of Paddle that has the kernel"
        if kernel.needs_avx512 and (self.is_saved or not core.supports_avx512f()):
            return "a processor that is known to have AVX-512"
        if any(self._may_be_zero(size) for operand in node.operands for size in operand.shape):
            return "operands that are not empty"
        if takes_offsets(node) and self.is_saved:
            return "a check for absent offsets and empty sequences"
        if (takes_offsets(node) or kernel.nan_shows_in(node)) and self.runs_once:
            return "a graph that can run again if the kernel's data prove unfit"
        return kernel.unmet_need(node)

    def _may_be_zero(self, size: Size) -> bool:
        # A hinted dimension is guarded to be positive, and a saved model's is taken on trust.
        is_trusted = self.is_saved or hint_of(size) is not None
        return size == 0 or not (is_trusted or bounds(size)[0] > 0)


@dataclass(frozen=True)
class FusedCall:
    """A call of a fused kernel. In the graph it is a generic op, whose arguments these name."""

    label: str
    """That of the fused op."""

    kernel: FusedKernel
    names: tuple[str, ...]
    scratch_lists: Mapping[str, int]
    nan_shows_in: NanSign | None


@dataclass(frozen=True)
class Selection:
    """A graph of ops that Paddle has kernels for."""

    graph: Graph
    fused_calls: dict[Node, FusedCall] = field(default_factory=dict)
    refusals: dict[Node, str] = field(default_factory=dict)
    """The fused ops that were decomposed, and what their kernels need."""


def takes_offsets(node: Node) -> bool:
    return "offsets" in node.op.parameters


def select(
    graph: Graph, target: FusionTarget | None, must_decompose: Callable[[Node], bool] = lacks_kernel
) -> Selection:
    """Leaves `graph` as it is. Without a target, every fused op is decomposed."""

    def pending(graph: Graph) -> list[Node]:
        return [node for node in graph.nodes() if node.op in FUSIONS or must_decompose(node)]

    selection = Selection(rebuild(graph) if pending(graph) else graph)
    while nodes := pending(selection.graph):
        for node in nodes:
            fits = node.op in FUSIONS and target is not None
            if fits and target and (need := target.refusal(node)):
                fits, selection.refusals[node] = False, need
            with selection.graph.building(before=node):
                results = _call_kernel(selection, node) if fits else node.decompose(node.arguments)
            for old, new in zip(node.results, results, strict=True):
                selection.graph.replace(old, new)
            selection.graph.erase(node)
    if selection.fused_calls:
        selection.graph.erase_dead_nodes()  # what the adapters replaced
    fused_calls = {node: call for node, call in selection.fused_calls.items() if not node.is_erased}
    return Selection(selection.graph, fused_calls, selection.refusals)


def _call_kernel(selection: Selection, node: Node) -> list[Tensor]:
    kernel = FUSIONS[node.op].kernel
    arguments = kernel.adapt(node) | dict(kernel.fixed)
    results = ops.generic(kernel.name, tuple(arguments.values()), like=tuple(node.results))
    assert results[0].producer is not None
    call = FusedCall(
        node.label, kernel, tuple(arguments), kernel.scratch_lists(node), kernel.nan_shows_in(node)
    )
    selection.fused_calls[results[0].producer] = call
    return list(results)


def is_registered(kernel: FusedKernel, device: Device, dtype: DType) -> bool:
    """Whether the installed Paddle has the kernel."""
    backends = registered_backends(core, kernel.name.removesuffix("_"), dtype.value)
    return any(backend.removesuffix("DNN") == device.upper() for backend in backends)
