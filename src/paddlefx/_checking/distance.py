"""How far results lie from those expected."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paddlefx._checking.running import Engine, Inputs
from paddlefx.paddle_dialect import DType, Graph
from paddlefx.paddle_dialect.ir.weights import Array

_TOLERANCES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}
_PRECISION_TOLERANCES = {"tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}
"""TF32 has float16's ten bits."""
_USUAL_TOLERANCE = 2e-4
_MARGIN = 10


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
    base = _tolerance_for(graph, precision) if tolerance is None else tolerance
    is_repeatable = not graph.updates and not any(node.has_effects for node in graph.nodes())
    if tolerance is not None or not is_repeatable:
        return Expectation(outputs, base, [base] * len(outputs))
    noises = map(error_of, truth([_nudged(each) for each in inputs]), outputs)
    tolerances = [max(base, _MARGIN * noise) if noise < math.inf else base for noise in noises]
    return Expectation(outputs, base, tolerances)


def _tolerance_for(graph: Graph, precision: str | None) -> float:
    """That of the narrowest dtype in which anything is, or may be, computed."""
    dtypes = {result.dtype for node in graph.nodes() for result in node.results}
    least = _USUAL_TOLERANCE if precision is None else _PRECISION_TOLERANCES[precision]
    return max([least, *(_TOLERANCES.get(dtype, 0.0) for dtype in dtypes)])


def _nudged(value: Array | int) -> Array | int:
    """Floats one step nearer to 0. Whole ones stay, since they may be masks or sizes."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    return np.where(value == np.trunc(value), value, np.nextafter(value, np.zeros_like(value)))


def largest_error(got: Sequence[Array], expected: Sequence[Array]) -> float:
    if len(got) != len(expected):
        return math.inf
    return max(map(error_of, got, expected), default=0.0)


def error_of(got: Array, expected: Array) -> float:
    """The largest `|got - expected| / (|expected| + rms(expected))`.

    It is infinite where shapes, dtypes, integers or the places of NaN and infinity differ.
    """
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if expected.dtype.kind in "biu":
        return 0.0 if np.array_equal(got, expected) else math.inf
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    got, expected = got.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected) & np.isfinite(got)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return math.inf
    size, distance = np.abs(expected[finite]), np.abs(got[finite] - expected[finite])
    if not distance.any():
        return 0.0
    typical = float(np.sqrt(np.mean(size * size))) or 1.0
    return float(np.max(distance / (size + typical)))
