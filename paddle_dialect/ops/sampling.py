"""Reading images at computed coordinates."""

import itertools
from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.definition import composite
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.checks import require_rank, require_shape
from paddlefx.paddle_dialect.ops.composing import choose, expanded, on_floats, span
from paddlefx.paddle_dialect.sizes.expressions import Size


def _in_pixels(coordinate: Tensor, size: Size, padding_mode: str, align_corners: bool) -> Tensor:
    length, edge = (size - 1, 0.0) if align_corners else (size, 0.5)
    pixel = (coordinate + 1) * length * 0.5 - edge
    if padding_mode == "reflection":
        period = ops.maximum(ops.full((), 2 * length, pixel.dtype), ops.full((), 1, pixel.dtype))
        phase = ops.remainder(ops.abs(pixel + edge), period)
        pixel = ops.minimum(phase, period - phase) - edge
    return pixel if padding_mode == "zeros" else ops.clip(pixel, 0, size - 1)


def _pixels(x: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Every channel of `x` at whole coordinates, or 0 outside the image."""
    batch, channels, height, width = x.shape
    inside = ops.logical_and(
        ops.equal(row, ops.clip(row, 0, height - 1)),
        ops.equal(column, ops.clip(column, 0, width - 1)),
    )
    row, column = (ops.cast(choose(inside, each, 0), DType.INT64) for each in (row, column))
    positions = expanded(row * width + column, (batch, channels, row.shape[2]))
    return choose(inside, ops.take_along_axis(ops.flatten(x, 2), positions, 2), 0.0)


def _neighbours(pixel: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The whole coordinate on either side, each with its weight."""
    low = ops.floor(pixel)
    return [(low, low + 1 - pixel), (low + 1, pixel - low)]


@composite
@on_floats
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """Samples images at the (x, y) pairs of `grid`, in which -1 and 1 are the edges."""
    require_rank(x, 4, "x")
    batch, channels, height, width = x.shape
    require_shape(grid, (batch, *grid.shape[1:3], 2), "grid")
    points = ops.transpose(ops.flatten(grid, 1, 2), (0, 2, 1))
    column = _in_pixels(span(points, 1, 0, 1), width, padding_mode, align_corners)
    row = _in_pixels(span(points, 1, 1, 2), height, padding_mode, align_corners)
    if mode == "nearest":
        samples = _pixels(x, ops.round(row), ops.round(column))
    else:
        corners = itertools.product(_neighbours(row), _neighbours(column))
        samples = ops.add_n(tuple(_pixels(x, i, j) * (u * v) for (i, u), (j, v) in corners))
    return ops.reshape(samples, (batch, channels, *grid.shape[1:3]))
