"""The results that a check expects."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paddlefx._checking.ranking import aligned, ranked_outputs, scale_by_field
from paddlefx._checking.running import Engine, Inputs
from paddlefx._runtime.distance import MARGIN, errors_of, nudged, scale_of, tolerance_for
from paddlefx.paddle_dialect import Graph
from paddlefx.paddle_dialect.ir.weights import Array

_MOST_LOCAL_ROUNDING = 0.02
"""Where a few elements move further than this on Paddle's own kernels, they have jumped."""


@dataclass(frozen=True)
class Expectation:
    """The right outputs, and how far from each a result may lie."""

    outputs: list[Array]
    ranked: list[bool]
    """Which outputs are compared as sets of rows."""

    tolerance: float
    tolerances: Sequence[Array | float]
    """For each output. Above `tolerance` for the elements that magnify rounding errors."""

    def is_met(self, got: Sequence[Array]) -> bool:
        pairs = zip(self.errors(got), self.tolerances, strict=True)
        return len(got) == len(self.outputs) and all(np.all(error <= most) for error, most in pairs)

    def largest_error(self, got: Sequence[Array]) -> float:
        if len(got) != len(self.outputs):
            return math.inf
        return max((float(errors.max(initial=0.0)) for errors in self.errors(got)), default=0.0)

    def errors(self, got: Sequence[Array]) -> Iterator[Array]:
        """For each output, those of its elements."""
        in_order = aligned(got, self.outputs, self.ranked, self.tolerance)
        for ours, theirs, is_ranked in zip(in_order, self.outputs, self.ranked, strict=True):
            yield errors_of(ours, theirs, (scale_by_field if is_ranked else scale_of)(theirs))


def expect(
    graph: Graph, truth: Engine, inputs: Inputs, tolerance: float | None, precision: str | None
) -> Expectation:
    """Unless a tolerance is given, no output need be more exact than Paddle's own is."""
    outputs = truth(inputs)
    base = tolerance_for(graph, precision) if tolerance is None else tolerance
    ranked = ranked_outputs(graph) if len(outputs) == len(graph.outputs) else [False] * len(outputs)
    strict = Expectation(outputs, ranked, base, [base] * len(outputs))
    is_repeatable = not graph.updates and not any(node.has_effects for node in graph.nodes())
    if tolerance is not None or not is_repeatable:
        return strict
    noises = strict.errors(truth([nudged(x) if isinstance(x, np.ndarray) else x for x in inputs]))
    pairs = zip(ranked, noises, strict=True)
    widened = [base if is_set else np.maximum(base, _rounding(noise)) for is_set, noise in pairs]
    return replace(strict, tolerances=widened)


def _rounding(noise: Array) -> Array:
    """For each element. Only noise in most of an output, as when sums cancel, has no limit."""
    noise = np.where(np.isfinite(noise), noise, 0.0)
    if not noise.size:
        return noise
    median, high = np.quantile(noise, [0.5, 0.9], method="lower")
    local = np.minimum(MARGIN * np.maximum(noise, high), _MOST_LOCAL_ROUNDING)
    return np.asarray(np.maximum(local, MARGIN * median))
