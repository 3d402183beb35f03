"""Filters, as the batched matmul and the direct sums read them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from paddlefx.lowering.cpu.schedule.winograd.tiling import Tiling
from paddlefx.lowering.cpu.schedule.winograd.transforms import by_columns, by_rows
from paddlefx.lowering.loops.buffers import Weight, estimate
from paddlefx.lowering.loops.packing import Packer
from paddlefx.lowering.loops.scalars import (
    Affine,
    Axis,
    Load,
    Scalar,
    affine,
    axes_in,
    counter,
    points,
    row_major,
    substitute,
)
from paddlefx.lowering.loops.stages import Stage
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ir.weights import Array


def transform_filter(tiling: Tiling) -> list[Scalar]:
    """One value for each plane, for a filter that changes between calls."""
    first, second = tiling.algorithms
    taps = [tiling.under(tiling.found.right, tap) for tap in itertools.product(range(3), repeat=2)]
    return by_rows(by_columns(taps, 3, first.transform_filter), second.transform_filter)


def transformed_weight(tiling: Tiling, weight: Load, plane: Affine) -> Load:
    axes = tiling.filter_axes
    matrix = np.kron(*(a.filter_matrix for a in tiling.algorithms)).astype(np.float32)
    fetch = functools.partial(_transformed, matrix, _packed(weight, [*tiling.taps, *axes]))
    transformed = Weight((tiling.planes, points(axes)), DType.FLOAT32, fetch)
    return Load(transformed, (plane, row_major(axes)))


def with_weight_in_panels(stage: Stage, tiling: Tiling, weight: Load, lanes: int) -> Stage:
    """Direct sums are rare and find their filters out of cache, so those must stream well."""
    found = tiling.found
    extent = estimate(found.column.extent)
    width = lanes if extent % lanes == 0 else extent
    panel, lane = counter(extent // width), counter(width)
    split: dict[Scalar, Scalar] = {found.column: panel * width + lane}
    others = [axis for axis in (*tiling.groups, *found.columns) if axis is not found.column]
    order = [*others, *axes_in(panel), *tiling.taps, *tiling.channels, *axes_in(lane)]
    panels = _packed(weight.rebuild(substitute(weight.indices, split)), order)
    return stage.substitute(split | {found.right: Load(panels, tuple(map(affine, order)))})


def _packed(weight: Load, axes: Sequence[Axis]) -> Weight:
    """A copy whose dimensions are these axes."""
    offset = affine(0)
    for index, size in zip(weight.indices, weight.buffer.shape, strict=True):
        offset = offset * size + index
    return Packer().pack(Load(weight.buffer, (offset,)), axes, DType.FLOAT32)


def _transformed(matrix: Array, filters: Weight) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):  # such filters get direct sums
        return matrix @ filters.fetch().astype(np.float32, order="C").reshape(9, -1)
