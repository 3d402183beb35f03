"""exp, log, tanh and erf on float32 vectors, each within three units in the last place.

The coefficients are minimax fits of the relative error, lowest power first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .values import F32, I32, Value

_LN2_HIGH = 0.693359375  # so few bits that its product with any exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits

_EXP = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368716, 0.0013814601)
_TANH = (
    (1.0, 0.13379717, 0.0034940331, 2.058346e-05, 1.3319046e-08),
    (1.0, 0.46713033, 0.025871068, 0.00032830908, 7.7620086e-07),
)
_ERF = (
    (1.1283791, 0.19040744, 0.052748855, 0.0037656599, 0.00028488395, 2.050083e-06),
    (1.0, 0.5020769, 0.114109516, 0.014969302, 0.0011625465, 3.8091734e-05),
)


def exp(x: Value) -> Value:
    """`2**n * exp(r)`, scaling in two halves so that subnormal and infinite results come out."""
    # At the lower bound one half is exactly 0, which avoids the slow path for an underflow.
    x = x.max(-176.0).min(89.0)
    shifted = x.fma(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    rest = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    exponent = shifted.cast("bitcast", I32) - x.like(_ROUNDER).cast("bitcast", I32)
    half = exponent >> 1
    return _polynomial(rest, _EXP) * _power_of_two(half) * _power_of_two(exponent - half)


def log(x: Value) -> Value:
    """`n * log(2) + log(m)` with m near 1, by the series of `2 * atanh((m - 1) / (m + 1))`."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).cast("bitcast", I32)
    exponent = (bits - x.like(math.sqrt(0.5)).cast("bitcast", I32)) >> 23
    m = (bits - (exponent << 23)).cast("bitcast", F32)
    n = is_subnormal.select(exponent - 23, exponent).cast("sitofp", F32)
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / power for power in (1, 3, 5, 7, 9)])
    result = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, series))
    special = x.equals(0).select(x.like(-math.inf), (x > 0).select(x, math.nan))
    return ((x > 0) & (x < math.inf)).select(result, special)


def tanh(x: Value) -> Value:
    return _saturating(x, 9.02, *_TANH)


def erf(x: Value) -> Value:
    return _saturating(x, 3.92, *_ERF)


def _saturating(x: Value, limit: float, above: Sequence[float], below: Sequence[float]) -> Value:
    """An odd rational function that is exactly -1 or 1 from `limit` on.

    Past the limit its factor in `x * x` is held, so it grows with x and the last step clips it.
    """
    square = (x * x).min(limit * limit)
    return (x * _polynomial(square, above) / _polynomial(square, below)).max(-1).min(1)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 127) << 23).cast("bitcast", F32)
