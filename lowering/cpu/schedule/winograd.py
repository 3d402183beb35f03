"""Winograd's minimal filtering, which needs up to four times fewer products for a 3x3 filter.

One convolution becomes three stages: transform tiles of the input, multiply them by transformed
weights in a batched matmul, and transform back into the convolution's own epilogue.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from paddlefx.lowering.loops.buffers import Temporary, Weight, ceil_div, estimate
from paddlefx.lowering.loops.contractions import Contraction, match_contraction, weight_in
from paddlefx.lowering.loops.packing import Packer
from paddlefx.lowering.loops.scalars import (
    INDEX,
    Affine,
    Axis,
    Constant,
    Load,
    Op,
    Scalar,
    affine,
    axes_in,
    counter,
    points,
    reduction,
    row_major,
    substitute,
)
from paddlefx.lowering.loops.stages import Stage
from paddlefx.paddle_dialect import DType, Size
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.sizes.expressions import exact_quotient

_FLOAT = DType.FLOAT32
_NEAR, _FAR = 0.625, 1.5  # the nodes of F(4, 3); the usual 1 and 2 have twice the rounding error
_PLANE_GAP = 16  # elements, so that the planes of a tile fall in different cache sets
_WEIGHT_BYTES_A_CYCLE = 5
_ARRANGING_CYCLES = 1.5  # for each weight that a call must itself transform or pack
_TRANSFORM_CYCLES = 5  # for each vector, there or back

Transform = Callable[..., list[Scalar]]


def _plus(base: Scalar, other: Scalar, factor: float = 1) -> Scalar:
    if abs(factor) == 1:
        return Op("addf" if factor > 0 else "subf", (base, other), _FLOAT)
    return Op("fma", (other, Constant(float(factor), _FLOAT), base), _FLOAT)


def _times(value: Scalar, factor: float) -> Scalar:
    return Op("mulf", (value, Constant(factor, _FLOAT)), _FLOAT)


def _pair(even: Scalar, odd: Scalar, factor: float = 1) -> list[Scalar]:
    return [_plus(even, odd, factor), _plus(even, odd, -factor)]


def _input_of_two(*d: Scalar) -> list[Scalar]:
    return [_plus(d[2], d[0], -1), *_pair(d[2], d[1]), _plus(d[3], d[1], -1)]


def _output_of_two(*m: Scalar) -> list[Scalar]:
    even, odd = _pair(m[1], m[2])
    return [_plus(m[0], even), _plus(m[3], odd)]


def _input_of_four(*d: Scalar) -> list[Scalar]:
    near, far = _NEAR**2, _FAR**2
    return [
        _plus(_plus(d[4], d[2], -near - far), d[0], near * far),
        *_pair(_plus(d[4], d[2], -far), _plus(d[3], d[1], -far), _NEAR),
        *_pair(_plus(d[4], d[2], -near), _plus(d[3], d[1], -near), _FAR),
        _plus(_plus(d[5], d[3], -near - far), d[1], near * far),
    ]


def _output_of_four(*m: Scalar) -> list[Scalar]:
    (near_even, near_odd), (far_even, far_odd) = _pair(m[1], m[2]), _pair(m[3], m[4])
    return [
        _plus(_plus(m[0], near_even), far_even),
        _plus(_times(near_odd, _NEAR), far_odd, _FAR),
        _plus(_times(near_even, _NEAR**2), far_even, _FAR**2),
        _plus(_plus(m[5], near_odd, _NEAR**3), far_odd, _FAR**3),
    ]


@dataclass(frozen=True)
class _Algorithm:
    """F(outputs, 3) along one dimension."""

    outputs: int
    transform_input: Transform
    transform_output: Transform
    nodes: tuple[float, ...]  # where polynomials are evaluated, besides infinity

    @property
    def inputs(self) -> int:
        return self.outputs + 2

    @property
    def filter_matrix(self) -> Array:
        scales = [math.prod(x - y for y in self.nodes if y != x) for x in self.nodes]
        finite = np.vander(self.nodes, 3, increasing=True) / np.array(scales)[:, None]
        return np.vstack([finite, [0, 0, 1]])

    def transform_filter(self, *taps: Scalar) -> list[Scalar]:
        values = []
        for row in self.filter_matrix:
            (tap, factor), *others = [pair for pair in zip(taps, row, strict=True) if pair[1]]
            total: Scalar = Op("mulf", (tap, Constant(float(factor), _FLOAT)), _FLOAT)
            for tap, factor in others:
                total = _plus(total, tap, factor)
            values.append(total)
        return values


_ALGORITHMS = (
    _Algorithm(2, _input_of_two, _output_of_two, (0, 1, -1)),
    _Algorithm(4, _input_of_four, _output_of_four, (0, _NEAR, -_NEAR, _FAR, -_FAR)),
)


@dataclass(frozen=True)
class _Window:
    """A dimension along which three taps slide by one."""

    position: Axis
    tap: Axis


def apply_winograd(stage: Stage, lanes: int) -> list[Stage]:
    """The three stages, if this is a 3x3 convolution for which they are estimated to be faster."""
    found = match_contraction(stage)
    if not found or found.reduction.dtype is not _FLOAT or not _has_filters(found):
        return [stage]
    windows = _windows(found)
    if len(windows) != 2 or not all(isinstance(a.extent, int) for a in found.reduction.over):
        return [stage]
    options = [_Rewrite(found, windows, pair) for pair in itertools.product(_ALGORITHMS, repeat=2)]
    best = min(options, key=lambda option: option.cycles(lanes))
    direct = best.product_cycles(estimate(points(found.rows)), 9, lanes)
    return best.stages() if best.cycles(lanes) < 0.9 * direct else [stage]


def _has_filters(found: Contraction) -> bool:
    return isinstance(found.right, Load) or weight_in(found.right) is not None


def _windows(found: Contraction) -> list[_Window]:
    indices = found.left.indices if isinstance(found.left, Load) else ()
    return [
        _Window(position, tap)
        for index in indices
        for position, tap in itertools.permutations(axes_in(index), 2)
        if dict(index.terms) == {position: 1, tap: 1}
        if position in found.rows and tap in found.reduction.over and tap.extent == 3
        if sum(not other.free.isdisjoint(index.free) for other in indices) == 1
    ]


def _matmul_cycles(rows: int, weights: int, lanes: int) -> float:
    """Arithmetic and the streaming of weights from memory, which overlap for the most part."""
    return math.hypot(max(rows, 4) * weights / (2 * lanes), 4 * weights / _WEIGHT_BYTES_A_CYCLE)


def _clamped(index: Affine, last: Size) -> Affine:
    return affine(Op("minsi", (index, affine(last)), INDEX))


class _Rewrite:
    def __init__(
        self, found: Contraction, windows: Sequence[_Window], algorithms: Sequence[_Algorithm]
    ) -> None:
        self.found, self.windows, self.algorithms = found, windows, algorithms
        self.tiles = [
            counter(ceil_div(window.position.extent, algorithm.outputs))
            for window, algorithm in zip(windows, algorithms, strict=True)
        ]
        self.planes = math.prod(algorithm.inputs for algorithm in algorithms)
        spatial = {axis for window in windows for axis in (window.position, window.tap)}
        self.rows = [*(a for a in found.rows if a not in spatial), *axes_in(*self.tiles)]
        self.groups = [a for a in found.stage.axes if a not in (*found.rows, *found.columns)]
        self.channels = [axis for axis in found.reduction.over if axis not in spatial]
        self.channel_pairs = estimate(points([*self.groups, *self.channels, *found.columns]))

    def cycles(self, lanes: int) -> float:
        rows, groups = estimate(points(self.rows)), estimate(points(self.groups))
        widths = [estimate(points(axes)) for axes in (self.channels, self.found.columns)]
        vectors = rows * self.planes * groups * sum(-(-width // lanes) for width in widths)
        return self.product_cycles(rows, self.planes, lanes) + vectors * _TRANSFORM_CYCLES

    def product_cycles(self, rows: int, planes: int, lanes: int) -> float:
        weights = planes * self.channel_pairs
        arranging = 0 if weight_in(self.found.right) else weights * _ARRANGING_CYCLES
        return _matmul_cycles(rows, weights, lanes) + arranging

    def stages(self) -> list[Stage]:
        input_axes = (*self.rows, *self.groups, *self.channels)
        output_axes = (*self.rows, *self.groups, *self.found.columns)
        inputs, products = self._planes(input_axes), self._planes(output_axes)
        plane, sources = counter(self.planes), self.found.stage.sources
        every_plane = [affine(number) for number in range(self.planes)]
        preparation: list[Stage] = []
        if weight_in(self.found.right):
            weights = self._weights(plane)
        else:  # in training the filters change, so each call transforms them
            axes = (*self.groups, *self.channels, *self.found.columns)
            filters = self._planes(axes)
            preparation = [Stage(axes, tuple(map(filters, every_plane)), self._filters(), sources)]
            weights = filters(plane)
        term = Op("mulf", (inputs(plane), weights), _FLOAT)
        total = reduction(self.channels, "addf", Constant(0.0, _FLOAT), term)
        targets, values = self._outputs([products(number) for number in every_plane])
        return [
            *preparation,
            Stage(input_axes, tuple(map(inputs, every_plane)), self._inputs(), sources),
            Stage((*axes_in(plane), *output_axes), (products(plane),), (total,), sources),
            Stage(output_axes, targets, values, sources),
        ]

    def _planes(self, axes: Sequence[Axis]) -> Callable[[Affine], Load]:
        buffer = Temporary((self.planes, points(axes) + _PLANE_GAP), _FLOAT, is_row_major=True)
        return lambda plane: Load(buffer, (plane, row_major(axes)))

    def _weights(self, plane: Affine) -> Load:
        load = weight_in(self.found.right)
        assert load is not None
        axes = [*self.groups, *self.channels, *self.found.columns]
        taps = [window.tap for window in self.windows]
        offset = affine(0)
        for index, size in zip(load.indices, load.buffer.shape, strict=True):
            offset = offset * size + index
        filters = Packer().pack(Load(load.buffer, (offset,)), [*taps, *axes], _FLOAT)
        matrix = np.kron(*(a.filter_matrix for a in self.algorithms)).astype(np.float32)
        fetch = functools.partial(_transformed, matrix, filters)
        return Load(
            Weight((self.planes, self.channel_pairs), _FLOAT, fetch), (plane, row_major(axes))
        )

    def _filters(self) -> tuple[Scalar, ...]:
        down, across = (window.tap for window in self.windows)
        taps = [
            substitute([self.found.right], {down: affine(row), across: affine(column)})[0]
            for row, column in itertools.product(range(3), repeat=2)
        ]
        first, second = (algorithm.transform_filter for algorithm in self.algorithms)
        columns = [first(*taps[column::3]) for column in range(3)]
        return tuple(value for row in zip(*columns, strict=True) for value in second(*row))

    def _place(self, steps: Sequence[int], overhang: int) -> dict[Scalar, Scalar]:
        """A position within a tile. Past the image's edge, it is the last one inside."""
        place: dict[Scalar, Scalar] = {}
        for window, algorithm, tile, step in zip(
            self.windows, self.algorithms, self.tiles, steps, strict=True
        ):
            extent, index = window.position.extent, tile * algorithm.outputs + step
            sure = (extent - 1) % algorithm.outputs if isinstance(extent, int) else 0
            fits = exact_quotient(extent, algorithm.outputs) is not None or step <= sure + overhang
            place[window.position] = index if fits else _clamped(index, extent - 1 + overhang)
            place[window.tap] = affine(0)
        return place

    def _inputs(self) -> tuple[Scalar, ...]:
        left = self.found.left
        assert isinstance(left, Load)
        channels = [d for d, i in enumerate(left.indices) if not i.free.isdisjoint(self.channels)]
        if isinstance(left.buffer, Temporary) and channels:
            left.buffer.wanted_innermost = channels[-1]
        steps = itertools.product(*(range(algorithm.inputs) for algorithm in self.algorithms))
        patch = [substitute([left], self._place(step, overhang=2))[0] for step in steps]
        return self._both_ways(patch, *(a.transform_input for a in self.algorithms))

    def _outputs(self, products: Sequence[Scalar]) -> tuple[tuple[Load, ...], tuple[Scalar, ...]]:
        """The stores go backwards, so that what lies past the edge is overwritten."""
        stage, total = self.found.stage, self.found.reduction
        sums = self._both_ways(products, *(a.transform_output for a in self.algorithms))
        steps = itertools.product(*(range(algorithm.outputs) for algorithm in self.algorithms))
        copies = [
            stage.substitute(self._place(step, overhang=0) | {total: total.started(value)})
            for step, value in zip(steps, sums, strict=True)
        ][::-1]
        return tuple(copy.targets[0] for copy in copies), tuple(copy.values[0] for copy in copies)

    def _both_ways(
        self, tile: Sequence[Scalar], down: Transform, across: Transform
    ) -> tuple[Scalar, ...]:
        width = self.algorithms[1].inputs
        columns = [down(*tile[column::width]) for column in range(width)]
        return tuple(value for row in zip(*columns, strict=True) for value in across(*row))


def _transformed(matrix: Array, filters: Weight) -> Array:
    return matrix @ filters.fetch().astype(np.float32, order="C").reshape(9, -1)
