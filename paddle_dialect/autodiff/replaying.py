"""A backward pass for which nothing was saved: it runs the forward pass again first."""

from collections.abc import Iterable, Sequence

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.autodiff.flow import GradientStage
from paddlefx.paddle_dialect.autodiff.reverse import pull_back
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.interpret import Values, add_input_like, blank_like, transcribe
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait


def replaying_pullback(
    graph: Graph,
    stage: GradientStage,
    seeds: Sequence[Tensor],
    earlier: dict[Tensor, Tensor],
    known: dict[Tensor, Tensor],
) -> Graph:
    """A graph with the same inputs, which gives the gradients of a stage's inputs.

    An input may have been overwritten since the forward pass, which read what `earlier` maps it to.
    As in eager code, activations come from that, and the gradient rules read the input itself.
    The values in `known` are inputs too, and are not computed again.
    """
    forward = list(graph.nodes())
    gradients = pull_back(graph, stage, seeds)
    backward = list(graph.nodes())[len(forward) :]

    target, values = blank_like(graph, graph.sizes), Values[Tensor]()
    values.assign(graph.inputs, [add_input_like(target, given) for given in graph.inputs])
    current = {given: values[given] for given in earlier}

    def emit(nodes: Iterable[Node]) -> None:
        for node in nodes:
            transcribe(target, [node], values)
            values.tensors |= {t: values[known[t]] for t in node.results if t in known}

    values.tensors |= {given: values[old] for given, old in earlier.items()}
    emit(forward)
    values.tensors |= current
    emit(_views(forward, set(earlier)))
    emit(backward)
    target.set_outputs([values[gradient] for gradient in gradients])
    target.erase_dead_nodes()
    return target


def _views(nodes: Iterable[Node], aliases: set[Tensor]) -> Iterable[Node]:
    for node in nodes:
        is_view = Trait.VIEW in node.op.traits or node.op is ops.detach
        if is_view and node.operands[0] in aliases:
            aliases.update(node.results)
            yield node
