"""The results that a check expects."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paddlefx._checking.running import Engine, Inputs
from paddlefx._runtime.distance import MARGIN, error_of, nudged, tolerance_for
from paddlefx.paddle_dialect import Graph
from paddlefx.paddle_dialect.ir.weights import Array


@dataclass(frozen=True)
class Expectation:
    """The right outputs, and how far from each a result may lie."""

    outputs: list[Array]
    tolerance: float
    tolerances: list[float]
    """Above `tolerance` for an output that magnifies rounding errors."""

    def is_met(self, got: Sequence[Array]) -> bool:
        errors = map(error_of, got, self.outputs)
        return len(got) == len(self.outputs) and all(map(operator.le, errors, self.tolerances))


def expect(
    graph: Graph, truth: Engine, inputs: Inputs, tolerance: float | None, precision: str | None
) -> Expectation:
    """Unless a tolerance is given, no output need be more exact than Paddle's own is."""
    outputs = truth(inputs)
    base = tolerance_for(graph, precision) if tolerance is None else tolerance
    is_repeatable = not graph.updates and not any(node.has_effects for node in graph.nodes())
    if tolerance is not None or not is_repeatable:
        return Expectation(outputs, base, [base] * len(outputs))
    noises = map(
        error_of, truth([nudged(x) if isinstance(x, np.ndarray) else x for x in inputs]), outputs
    )
    tolerances = [max(base, MARGIN * noise) if noise < math.inf else base for noise in noises]
    return Expectation(outputs, base, tolerances)
