"""Runs passes, and lends them the reference back end's arithmetic."""

from paddlefx.paddle_dialect import Graph, Node
from paddlefx.paddle_dialect.passes import Context
from paddlefx.paddle_dialect.passes.base import Function
from paddlefx.paddle_dialect.passes.pipelines import Passes, Statistics, resolve


def optimize(graph: Graph, passes: Passes) -> Statistics:
    """Rewrite a graph in place. A parameter that trains must be an input by now."""
    return Statistics([each(graph, CONTEXT) for each in resolve(passes)])


# The lowering is imported only once there is something to fold, so that pfx-opt starts fast.


def _can_evaluate(node: Node) -> bool:
    from paddlefx.lowering.linalg import supports

    return supports(node)


def _evaluator(graph: Graph) -> Function:
    from paddlefx.lowering.reference import evaluator

    return evaluator(graph)


CONTEXT = Context(_can_evaluate, _evaluator)
