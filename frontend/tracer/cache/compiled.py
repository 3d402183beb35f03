"""Traces that differ only in their Python often give one graph, which is compiled only once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import paddle

from paddlefx.frontend.tracer.tensors import TracedTensor
from paddlefx.frontend.tracer.trace import Trace
from paddlefx.paddle_dialect import Graph, Tensor
from paddlefx.paddle_dialect.ir.weights import Live

Runner: TypeAlias = Callable[..., Sequence[paddle.Tensor]]


@dataclass(frozen=True, eq=False)
class CachedGraph:
    graph: Graph
    places: set[str]
    run: Runner


def compile_once(
    trace: Trace,
    graph: Graph,
    compile_graph: Callable[[Graph], Runner],
    earlier: Iterable[CachedGraph],
) -> CachedGraph:
    if trace.trains:
        graph.marks.function["training"] = True
    values = (external.value for external in trace.heap.objects.values())
    places = {str(value.place) for value in values if isinstance(value, TracedTensor)}
    for known in earlier:
        if known.places == places and _are_the_same(known.graph, graph):
            return known
    return CachedGraph(graph, places, compile_graph(graph))


def _are_the_same(first: Graph, second: Graph) -> bool:
    """A graph's text leaves out what was assumed of symbolic sizes, so it must have none."""
    shapes = _static_shapes(first)
    if shapes is None or shapes != _static_shapes(second):
        return False
    if list(first.weights) != list(second.weights):
        return False
    pairs = ((first.weights[name], second.weights[name]) for name in first.weights)
    return all(
        isinstance(ours, Live) and isinstance(theirs, Live) and ours.reference() is theirs.tensor
        for ours, theirs in pairs
    ) and str(first) == str(second)


def _static_shapes(graph: Graph) -> list[object] | None:
    tensors = [given for given in graph.inputs if isinstance(given, Tensor) and given.is_static]
    return [given.shape for given in tensors] if len(tensors) == len(graph.inputs) else None
