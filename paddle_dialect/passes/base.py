"""What a pass is, and what it is given."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.module import Module
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.patterns.report import PassReport
from paddlefx.paddle_dialect.patterns.rewriting import Rule, fuse, simplify

Function: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class Context:
    """What passes need from outside the dialect: above all, the ops' arithmetic."""

    can_evaluate: Callable[[Node], bool]
    evaluator: Callable[[Graph], Function]
    """Makes a function of arrays from a graph."""


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    rewrite: Callable[[Graph, Context, PassReport], None]

    def __call__(self, graph: Graph, context: Context) -> PassReport:
        """Rewrite the graph in place."""
        report = PassReport(self.name)
        start = time.perf_counter()
        self.rewrite(graph, context, report)
        report.seconds = time.perf_counter() - start
        return report

    def on_module(self, module: Module, context: Context) -> list[PassReport]:
        return [self(graph, context) for graph in module.graphs]


def fusion(name: str, summary: str, *rules: Rule) -> Pass:
    """A pass that applies at each op the first of `rules` that holds, from the outputs back."""
    return Pass(name, summary, lambda graph, context, report: fuse(graph, rules, report))


def simplification(name: str, summary: str, *rules: Rule) -> Pass:
    """A pass that applies `rules` from the inputs on, and again to their results."""
    return Pass(name, summary, lambda graph, context, report: simplify(graph, rules, report))
