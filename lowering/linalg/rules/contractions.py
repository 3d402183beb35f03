"""Matrix products and convolutions."""

import functools
import operator
from collections.abc import Sequence

from paddlefx.lowering.linalg import structure
from paddlefx.lowering.linalg.registry import lowers
from paddlefx.lowering.linalg.scalars import Scalar
from paddlefx.lowering.linalg.values import Indices, Position, Value, broadcast_position, contract
from paddlefx.paddle_dialect import Tensor, ops
from paddlefx.paddle_dialect.ops.checks import Ints
from paddlefx.paddle_dialect.ops.windows import Window, slide, with_sizes


@lowers(ops.matmul)
def _matmul(out: Tensor, x: Value, y: Value, transpose_x: bool, transpose_y: bool) -> Value:
    rank = max(x.ndim, y.ndim, 2) - 2
    first_column = rank + (x.ndim > 1)

    def position(operand: Value, i: Indices, matrix: Indices, transposed: bool) -> Position:
        batch = broadcast_position(operand.shape[:-2], i[:rank], out.shape[:rank])
        return [*batch, *(reversed(matrix) if transposed else matrix)]

    def positions(i: Indices, k: Indices) -> tuple[Position, Position]:
        rows, columns = i[rank:first_column], i[first_column:]
        return position(x, i, rows + k, transpose_x), position(y, i, k + columns, transpose_y)

    inner = x.shape[-2 if transpose_x and x.ndim > 1 else -1]
    return contract(x, y, out.shape, (inner,), positions)


def padded(x: Value, windows: Sequence[Window], filler: float) -> Value:
    zeros = (0,) * x.ndim
    low = with_sizes(zeros, {window.axis: window.low for window in windows})
    high = with_sizes(zeros, {window.axis: window.overhang for window in windows})
    return structure.pad(x, low, high, filler)


def tap(windows: Sequence[Window], i: Indices, offsets: Indices) -> list[Scalar]:
    """The position in the padded input that the window of output `i` reads at `offsets`."""
    position: list[Scalar] = list(i)
    for window, offset in zip(windows, offsets, strict=True):
        position[window.axis] = i[window.axis] * window.stride + offset * window.dilation
    return position


def _is_inside(windows: Sequence[Window], source: Sequence[Scalar]) -> Scalar:
    """Whether a position in the padded input is not padding."""
    conditions = []
    for window in windows:
        if window.low != 0:
            conditions.append(source[window.axis] >= window.low)
        if window.overhang != 0:
            conditions.append(source[window.axis] < window.low + window.size)
    return functools.reduce(operator.and_, conditions)


@lowers(ops.conv2d, ops.conv3d)
def _convolution(
    out: Tensor,
    input: Value,
    filter: Value,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
    is_clipped: bool = False,
) -> Value:
    filters, depth, *kernel = filter.shape
    geometry = strides, paddings, padding_algorithm, dilations
    windows = slide(input.shape, data_format, tuple(kernel), *geometry)
    axis = data_format.index("C")

    def positions(i: Indices, j: Indices) -> tuple[Position, Position]:
        source = tap(windows, i, j[1:])
        group = i[axis] if filters == groups else i[axis] / (filters // groups)
        source[axis] = j[0] if groups == 1 else group * depth + j[0]
        return source, (i[axis], *j)

    def is_inside(i: Indices, j: Indices) -> Scalar:
        return _is_inside(windows, tap(windows, i, j[1:]))

    is_padded = any(window.low != 0 or window.overhang != 0 for window in windows)
    x, mask = padded(input, windows, 0), is_inside if is_clipped and is_padded else None
    return contract(x, filter, out.shape, (depth, *kernel), positions, mask)


lowers(ops.conv_clipped)(functools.partial(_convolution, is_clipped=True))
