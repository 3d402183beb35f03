"""Interpolation. Coordinates are rounded where Paddle rounds them, whatever the dtype."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.dialects import math

from paddlefx.lowering.linalg.registry import lowers
from paddlefx.lowering.linalg.scalars import Scalar, number, select
from paddlefx.lowering.linalg.types import computed_as
from paddlefx.lowering.linalg.values import Indices, Value, convert, generic
from paddlefx.paddle_dialect import DType, Size, Tensor, ops
from paddlefx.paddle_dialect.ops.checks import replaced
from paddlefx.paddle_dialect.ops.resizing import resized_axes
from paddlefx.paddle_dialect.sizes.expressions import bounds, exact_quotient

Taps: TypeAlias = list[tuple[Scalar, Scalar]]
"""Positions in the input, each with its weight."""


@dataclass(frozen=True)
class _Axis:
    """How the `count` pixels of the result map to the `size` pixels of the input."""

    axis: int
    size: Size
    count: Size
    scale: float | None
    align_corners: bool
    is_in_volume: bool

    def _ratio(self) -> Scalar:
        size, count = number(self.size, DType.FLOAT32), number(self.count, DType.FLOAT32)
        if self.align_corners:
            return select(count > 1, (size - 1) / (count - 1), 0)
        ratio = size.like(1 / self.scale) if self.scale else size / count
        # Paddle takes a lone pixel from the edge of an image, but from the middle of a volume.
        return ratio if self.is_in_volume else select(count > 1, ratio, 0)

    def source(self, index: Scalar, centered: bool, dtype: DType = DType.FLOAT32) -> Scalar:
        """The coordinate in the input of one pixel of the result."""
        if centered and not self.align_corners:
            wide = self._ratio().to(DType.FLOAT64) * (index.to(DType.FLOAT64) + 0.5) - 0.5
            return wide.to(dtype)
        return (self._ratio() * index.to(DType.FLOAT32)).to(dtype)

    def clamped(self, position: Scalar) -> Scalar:
        return position.maximum(0).minimum(self.size - 1)


def _axes(
    out: Tensor, x: Value, data_format: str, scale: tuple[float, ...], align_corners: bool
) -> list[_Axis]:
    if x.shape == out.shape:
        return []
    return [
        _Axis(axis, x.shape[axis], out.shape[axis], factor, align_corners, x.ndim == 5)
        for axis, factor in itertools.zip_longest(resized_axes(x.ndim, data_format), scale)
    ]


def _unless_copied(
    axes: Sequence[_Axis], resized: Scalar, original: Callable[[], Scalar]
) -> Scalar:
    """Paddle copies an input that keeps its size. Checking as we run saves a guard on the sizes."""
    growths = [bounds(axis.count - axis.size) for axis in axes]
    if any(least > 0 or most < 0 for least, most in growths):
        return resized
    kept = functools.reduce(operator.and_, [number(axis.size).equals(axis.count) for axis in axes])
    return select(kept, original(), resized)


def _nearest(axis: _Axis, index: Scalar) -> Scalar:
    factor = exact_quotient(axis.count, axis.size)
    # Only a power of two has an exact reciprocal, and so agrees with integer division.
    is_exact = isinstance(factor, int) and factor.bit_count() == 1
    if is_exact and factor is not None and axis.scale in (None, factor) and not axis.align_corners:
        return index / factor
    source = axis.source(index, centered=False)
    whole = source.to(DType.INT64)
    if axis.align_corners:
        whole += (source - whole.to(DType.FLOAT32) >= 0.5).to(DType.INT64)
    return axis.clamped(whole)


@lowers(ops.nearest_interp)
def _nearest_interp(
    out: Tensor,
    x: Value,
    data_format: str,
    scale: tuple[float, ...],
    align_corners: bool,
    **_: object,
) -> Value:
    axes = _axes(out, x, data_format, scale, align_corners)

    def source(axis: _Axis, index: Scalar) -> Scalar:
        return _unless_copied(axes, _nearest(axis, index), lambda: index)

    def element(i: Indices) -> Scalar:
        moved = {axis.axis: source(axis, i[axis.axis]) for axis in axes}
        return x[[moved.get(axis, index) for axis, index in enumerate(i)]]

    return generic(out.shape, out.dtype, element)


def _linear_taps(axis: _Axis, index: Scalar, dtype: DType, align_mode: int) -> Taps:
    source = axis.source(index, centered=align_mode == 0)
    source = select(source > 0, source, 0)
    left = source.to(DType.INT64)
    beyond = source - left.to(DType.FLOAT32)
    return [(left, (1 - beyond).to(dtype)), (left + 1, beyond.to(dtype))]


def _cubic_taps(axis: _Axis, index: Scalar, dtype: DType, align_mode: int) -> Taps:
    """Keys' kernel, with a = -0.75."""

    def near(distance: Scalar) -> Scalar:
        return (distance * 1.25 - 2.25) * distance * distance + 1

    def far(distance: Scalar) -> Scalar:
        return ((distance * -0.75 + 3.75) * distance - 6) * distance + 3

    source = axis.source(index, centered=True, dtype=dtype)
    floor = source.apply(math.FloorOp)
    left, beyond = floor.to(DType.INT64), source - floor
    weights = far(beyond + 1), near(beyond), near(1 - beyond), far(2 - beyond)
    return [(left + offset, weight) for offset, weight in enumerate(weights, -1)]


def _resample(
    x: Value, axis: _Axis, axes: Sequence[_Axis], taps: Callable[[Scalar], Taps]
) -> Value:
    def element(i: Indices) -> Scalar:
        def read(position: Scalar) -> Scalar:
            return x[[*i[: axis.axis], axis.clamped(position), *i[axis.axis + 1 :]]]

        terms = [read(position) * weight for position, weight in taps(i[axis.axis])]
        return _unless_copied(
            axes, functools.reduce(operator.add, terms), lambda: read(i[axis.axis])
        )

    return generic(replaced(x.shape, axis.axis, axis.count), computed_as(x.dtype), element)


@lowers(ops.linear_interp, ops.bilinear_interp, ops.trilinear_interp, ops.bicubic_interp)
def _separable_interp(
    out: Tensor,
    x: Value,
    data_format: str,
    scale: tuple[float, ...],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    **_: object,
) -> Value:
    taps = _cubic_taps if interp_method == "bicubic" else _linear_taps
    wide = computed_as(x.dtype)
    axes = _axes(out, x, data_format, scale, align_corners)
    for axis in reversed(axes):
        taps_of = functools.partial(taps, axis, dtype=wide, align_mode=align_mode)
        x = _resample(x, axis, axes, taps_of)
    return convert(x, out.dtype)
