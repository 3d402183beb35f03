"""Once results are wrong: which pass first made them so, and at which op."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from paddlefx._checking.distance import Expectation, error_of
from paddlefx._checking.running import Inputs, our_engine
from paddlefx._pipeline import CONTEXT
from paddlefx.paddle_dialect import Graph, Module, Node, Tensor, control, ops
from paddlefx.paddle_dialect.arguments import Arguments
from paddlefx.paddle_dialect.body import Body
from paddlefx.paddle_dialect.interpret import add_input_like, rebuild
from paddlefx.paddle_dialect.passes import Pass
from paddlefx.paddle_dialect.weights import Array

_TRUSTED = "paddle"
"""The back end on which a pass is judged, so that our own is not a second suspect."""


@dataclass(frozen=True)
class Culprit:
    stage: str
    """A pass, the importer or a back end."""

    op: str | None = None
    origin: str | None = None

    def __str__(self) -> str:
        return f"{self.stage} is at fault" + (f", in {self.op} at {self.origin}" if self.op else "")


class _Journaled(Graph):
    """Remembers which tensor took the place of which."""

    def __init__(self, original: Graph) -> None:
        super().__init__(original.name, original.weights.copy(), original.sizes)
        self.marks.function = dict(original.marks.function)
        self.successors: dict[Tensor, Tensor] = {}
        for name, given in zip(original.input_names, original.inputs, strict=True):
            add_input_like(self, given, name)

    def replace(self, old: Tensor, new: Tensor) -> None:
        self.successors[old] = new
        super().replace(old, new)

    def heir_of(self, tensor: Tensor) -> Tensor:
        seen = set()
        while tensor in self.successors and tensor not in seen:
            seen.add(tensor)
            tensor = self.successors[tensor]
        return tensor


def copy_module(module: Module) -> list[_Journaled]:
    """Copies of the main function and all that it calls, main last, which share no body."""
    copies: dict[Graph, _Journaled] = {}

    def relink(node: Node, arguments: Arguments) -> list[Tensor]:
        bodies = {k: Body(v.name, copies[v.graph]) for k, v in arguments.items() if type(v) is Body}
        return node.apply(arguments | bodies)

    for graph in [*control.bodies_of(module.main), module.main]:
        copies[graph] = _Journaled(graph)
        rebuild(graph, relink, copies[graph])
    return list(copies.values())


@dataclass
class Inquiry:
    inputs: Inputs
    expected: Expectation

    def culprit(self, module: Module, passes: Sequence[Pass], backend: str) -> Culprit:
        graphs = copy_module(module)
        main = graphs[-1]
        before = self._values(main, _TRUSTED)
        if not self._is_right(main, before):
            return Culprit("the importer or Paddle itself")
        for each in passes:
            main.successors.clear()
            for graph in graphs:
                each(graph, CONTEXT)
            after = self._values(main, _TRUSTED)
            if not self._is_right(main, after):
                heirs = {main.heir_of(tensor): value for tensor, value in before.items()}
                return self._first_wrong(f"the pass {each.name}", main, after, heirs)
            before = after
        stage = f"the {backend} back end"
        return self._first_wrong(stage, main, self._values(main, backend), before)

    def _is_right(self, graph: Graph, values: Mapping[Tensor, Array]) -> bool:
        return self.expected.is_met([values[output] for output in graph.outputs])

    def _values(self, graph: Graph, backend: str) -> dict[Tensor, Array]:
        """The value of every tensor that is read or returned."""
        outputs, updates = graph.outputs, graph.updates
        tensors = list(dict.fromkeys([*_computed(graph), *outputs]))
        graph.set_outputs(tensors, updates)
        try:
            return dict(zip(tensors, our_engine(graph, backend)(self.inputs), strict=True))
        finally:
            graph.set_outputs(outputs, updates)

    def _first_wrong(
        self, stage: str, graph: Graph, got: Mapping[Tensor, Array], right: Mapping[Tensor, Array]
    ) -> Culprit:
        tolerance = self.expected.tolerance
        for tensor in _computed(graph):
            node = tensor.producer
            if node and tensor in right and error_of(got[tensor], right[tensor]) > tolerance:
                layer = f" ({node.origin.layer})" if node.origin.file and node.origin.layer else ""
                return Culprit(stage, f"paddle.{node.label}", f"{node.origin}{layer}")
        return Culprit(stage)


def _computed(graph: Graph) -> Iterator[Tensor]:
    for node in graph.nodes():
        if node.op not in (ops.parameter, control.magnitudes):
            yield from (result for result in node.results if result.users or result.is_returned)
