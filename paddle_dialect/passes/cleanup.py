"""Passes that know no particular op: CSE, DCE and decomposition."""

from collections.abc import Hashable

from paddlefx.paddle_dialect.ir.arguments import map_leaves
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.interpret import decompose
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.passes.base import Context, Pass
from paddlefx.paddle_dialect.patterns.report import PassReport
from paddlefx.paddle_dialect.sizes.expressions import Expr


def _merge_duplicates(graph: Graph, context: Context, report: PassReport) -> None:
    seen: dict[Hashable, Node] = {}
    for node in graph.nodes():
        if node.has_effects:
            continue
        first = seen.setdefault(_identity(node), node)
        if first is not node:
            for duplicate, original in zip(node.results, first.results, strict=True):
                graph.replace(duplicate, original)
            graph.erase(node)
            report.fired["merged"] += 1


def _identity(node: Node) -> Hashable:
    def leaf_identity(leaf: object) -> object:
        # Python's equality would confuse 0.0 with -0.0, and 1 with 1.0.
        return leaf if isinstance(leaf, Tensor | Expr) else repr(leaf)

    types = tuple((result.shape, result.dtype) for result in node.results)
    return node.op, types, map_leaves(leaf_identity, list(node.arguments.values()))


def _erase_dead_nodes(graph: Graph, context: Context, report: PassReport) -> None:
    if erased := graph.erase_dead_nodes():
        report.fired["erased"] += erased


def _decompose(graph: Graph, context: Context, report: PassReport) -> None:
    report.fired.update(node.op.name for node in graph.nodes() if node.op.is_composite)
    decompose(graph)


PASSES = (
    Pass("cse", "compute equal values once", _merge_duplicates),
    Pass("dce", "erase unused ops that have no effects", _erase_dead_nodes),
    Pass("decompose", "expand fused and composite ops into primitives", _decompose),
)
