"""Splits axes so that indices need no division, and merges those that are contiguous."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from paddlefx.lowering.loops.scalars import (
    Affine,
    Axis,
    Op,
    Scalar,
    affine,
    counter,
    points,
)
from paddlefx.lowering.loops.stages import Stage
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.expressions import exact_quotient


def _exact_division(scalar: Scalar) -> tuple[Axis, Size, Size] | None:
    """For `axis // inner`, the axis and the two extents that it splits into."""
    match scalar:
        case Op("quotient", [Affine([(Axis() as axis, 1)], 0), Affine(offset=inner)]):
            outer = exact_quotient(axis.extent, inner)
            return None if outer is None else (axis, outer, inner)
    return None


def is_affine_once_split(index: Affine) -> bool:
    return all(isinstance(term, Axis) or _exact_division(term) for term in index.operands)


def split_axes(stage: Stage) -> Stage:
    while division := next(filter(None, map(_exact_division, stage.scalars)), None):
        axis, outer, inner = division
        stage = stage.substitute({axis: counter(outer) * inner + counter(inner)})
    return stage


def merge_axes(stage: Stage) -> Stage:
    while pair := next(_mergeable(stage), None):
        outer, inner = pair
        stage = stage.substitute({outer: affine(0), inner: counter(points(pair))})
    return stage


def _mergeable(stage: Stage) -> Iterator[tuple[Axis, Axis]]:
    pairs = list(itertools.permutations(stage.axes, 2))
    for reduction in stage.reductions:
        if isinstance(reduction.combiner, str):
            pairs += itertools.permutations(reduction.over, 2)
        else:
            pairs += itertools.pairwise(reduction.over)
    indices = [dict(scalar.terms) for scalar in stage.scalars if isinstance(scalar, Affine)]
    for outer, inner in pairs:
        if all(terms.get(outer, 0) == terms.get(inner, 0) * inner.extent for terms in indices):
            yield outer, inner
