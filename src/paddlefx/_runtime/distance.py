"""How far results lie from those expected, and how far rounding alone may take them."""

import math
from collections.abc import Sequence

import numpy as np

from paddlefx.paddle_dialect import DType, Graph
from paddlefx.paddle_dialect.ir.weights import Array

_TOLERANCES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}
_PRECISION_TOLERANCES = {"tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}
"""TF32 has float16's ten bits."""
_USUAL_TOLERANCE = 2e-4

MARGIN = 10
"""A result may be this many times as far off as a nudge to the inputs moves it."""


def tolerance_for(graph: Graph, precision: str | None) -> float:
    """That of the narrowest dtype in which anything is, or may be, computed."""
    dtypes = {result.dtype for node in graph.nodes() for result in node.results}
    least = _USUAL_TOLERANCE if precision is None else _PRECISION_TOLERANCES[precision]
    return max([least, *(_TOLERANCES.get(dtype, 0.0) for dtype in dtypes)])


def nudged(value: Array) -> Array:
    """Floats one step nearer to 0. Whole ones stay, since they may be masks or sizes."""
    if value.dtype.kind != "f":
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
