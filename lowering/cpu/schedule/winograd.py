"""Winograd's minimal filtering, which needs up to four times fewer products for a 3x3 filter.

One convolution becomes three stages: transform tiles of the input, multiply them by transformed
weights in a batched matmul, and transform back into the convolution's own epilogue. The last of
these falls back to direct sums for the tiles that fail the checks in `winograd_checks.py`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paddlefx.lowering.cpu.schedule.winograd_checks import (
    Tile,
    checked,
    magnitude,
    sliding_maxima,
    total_size,
)
from paddlefx.lowering.cpu.schedule.winograd_transforms import (
    ALGORITHMS,
    Algorithm,
    Transform,
    by_columns,
    by_rows,
)
from paddlefx.lowering.llvm.target import Target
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
    Variable,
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
_PLANE_GAP = 16  # elements, so that the planes of a tile fall in different cache sets
_ARRANGING_CYCLES = 1.5  # for each weight that a call must itself transform or pack
_TRANSFORM_CYCLES = 5  # for each vector, there or back


@dataclass(frozen=True)
class _Window:
    """A dimension along which three taps slide by one."""

    position: Axis
    tap: Axis


def apply_winograd(stage: Stage, target: Target) -> list[Stage]:
    """Winograd's stages, if this is a 3x3 convolution for which they are estimated to be faster."""
    found = match_contraction(stage)
    if not found or found.reduction.dtype is not _FLOAT or not _has_filters(found):
        return [stage]
    windows = _windows(found)
    if len(windows) != 2 or not all(isinstance(a.extent, int) for a in found.reduction.over):
        return [stage]
    options = [_Rewrite(found, windows, pair) for pair in itertools.product(ALGORITHMS, repeat=2)]
    best = min(options, key=lambda option: option.cycles(target))
    direct = best.product_cycles(estimate(points(found.rows)), 9, target)
    return best.stages(target.lanes) if best.cycles(target) < 0.9 * direct else [stage]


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


def _matmul_cycles(rows: int, weights: int, target: Target) -> float:
    """Arithmetic and the streaming of weights from memory, which overlap for the most part."""
    return math.hypot(
        max(rows, 4) * weights / (2 * target.lanes), 4 * weights / target.bytes_a_cycle
    )


def _clamped(index: Affine, last: Size) -> Affine:
    return affine(Op("minsi", (index, affine(last)), INDEX))


class _Rewrite:
    def __init__(
        self, found: Contraction, windows: Sequence[_Window], algorithms: Sequence[Algorithm]
    ) -> None:
        self.found, self.windows, self.algorithms = found, windows, algorithms
        self.tiles = [
            counter(ceil_div(window.position.extent, algorithm.outputs))
            for window, algorithm in zip(windows, algorithms, strict=True)
        ]
        self.planes = math.prod(algorithm.inputs for algorithm in algorithms)
        spatial = {axis for window in windows for axis in (window.position, window.tap)}
        self.taps = [window.tap for window in windows]
        self.images = [axis for axis in found.rows if axis not in spatial]
        self.rows = [*self.images, *axes_in(*self.tiles)]
        self.groups = [a for a in found.stage.axes if a not in (*found.rows, *found.columns)]
        self.channels = [axis for axis in found.reduction.over if axis not in spatial]
        self.channel_pairs = estimate(points([*self.groups, *self.channels, *found.columns]))

    def cycles(self, target: Target) -> float:
        rows, groups = estimate(points(self.rows)), estimate(points(self.groups))
        widths = [estimate(points(axes)) for axes in (self.channels, self.found.columns)]
        vectors = rows * self.planes * groups * sum(-(-width // target.lanes) for width in widths)
        return self.product_cycles(rows, self.planes, target) + vectors * _TRANSFORM_CYCLES

    def product_cycles(self, rows: int, planes: int, target: Target) -> float:
        weights = planes * self.channel_pairs
        arranging = 0 if weight_in(self.found.right) else weights * _ARRANGING_CYCLES
        return _matmul_cycles(rows, weights, target) + arranging

    def stages(self, lanes: int) -> list[Stage]:
        input_axes = (*self.rows, *self.groups, *self.channels)
        output_axes = (*self.rows, *self.groups, *self.found.columns)
        inputs, products = self._planes(input_axes), self._planes(output_axes)
        plane, sources = counter(self.planes), self.found.stage.sources
        every_plane = [affine(number) for number in range(self.planes)]
        measuring, pixel = self._measure_pixels()
        targets, values = self._outputs([products(number) for number in every_plane], pixel)
        last = Stage(output_axes, targets, values, sources)
        preparation: list[Stage] = []
        if weight := weight_in(self.found.right):
            weights = self._transformed_weights(weight, plane)
            last = self._with_filters_in_panels(last, weight, lanes)
        else:  # in training the filters change, so each call transforms them
            axes = (*self.groups, *self.channels, *self.found.columns)
            filters = self._planes(axes)
            preparation = [Stage(axes, tuple(map(filters, every_plane)), self._filters(), sources)]
            weights = filters(plane)
        term = Op("mulf", (inputs(plane), weights), _FLOAT)
        total = reduction(self.channels, "addf", Constant(0.0, _FLOAT), term)
        return [
            *preparation,
            measuring,
            Stage(input_axes, tuple(map(inputs, every_plane)), self._inputs(), sources),
            Stage((*axes_in(plane), *output_axes), (products(plane),), (total,), sources),
            last,
        ]

    def _measure_pixels(self) -> tuple[Stage, Load]:
        """A stage that stores each input pixel's magnitude, and that of the pixel under a tap."""
        spans = [counter(window.position.extent + 2) for window in self.windows]
        whole: dict[Scalar, Scalar] = {}
        under_tap: dict[Scalar, Scalar] = {}
        for window, span in zip(self.windows, spans, strict=True):
            whole |= {window.position: span, window.tap: affine(0)}
            under_tap[axes_in(span)[0]] = affine(window.position) + window.tap
        value = magnitude(substitute([self.found.left], whole)[0], self.channels)
        groups = [axis for axis in self.groups if axis in value.free]
        axes = (*self.images, *axes_in(*spans), *groups)
        buffer = Temporary((points(axes),), value.dtype, is_row_major=True)
        target = Load(buffer, (row_major(axes),))
        pixel = target.rebuild(substitute(target.indices, under_tap))
        return Stage(axes, (target,), (value,), self.found.stage.sources), pixel

    def _planes(self, axes: Sequence[Axis]) -> Callable[[Affine], Load]:
        buffer = Temporary((self.planes, points(axes) + _PLANE_GAP), _FLOAT, is_row_major=True)
        return lambda plane: Load(buffer, (plane, row_major(axes)))

    def _transformed_weights(self, weight: Load, plane: Affine) -> Load:
        axes = [*self.groups, *self.channels, *self.found.columns]
        filters = _packed(weight, [*self.taps, *axes])
        matrix = np.kron(*(a.filter_matrix for a in self.algorithms)).astype(np.float32)
        fetch = functools.partial(_transformed, matrix, filters)
        transformed = Weight((self.planes, self.channel_pairs), _FLOAT, fetch)
        return Load(transformed, (plane, row_major(axes)))

    def _with_filters_in_panels(self, stage: Stage, weight: Load, lanes: int) -> Stage:
        """Direct sums are rare and find their filters out of cache, so those must stream well."""
        column = self.found.column
        extent = estimate(column.extent)
        width = lanes if extent % lanes == 0 else extent
        panel, lane = counter(extent // width), counter(width)
        split: dict[Scalar, Scalar] = {column: panel * width + lane}
        others = [axis for axis in (*self.groups, *self.found.columns) if axis is not column]
        order = [*others, *axes_in(panel), *self.taps, *self.channels, *axes_in(lane)]
        filters = _packed(weight.rebuild(substitute(weight.indices, split)), order)
        return stage.substitute(
            split | {self.found.right: Load(filters, tuple(map(affine, order)))}
        )

    def _filters(self) -> tuple[Scalar, ...]:
        (down, across), (first, second) = self.taps, self.algorithms
        taps = [
            substitute([self.found.right], {down: affine(row), across: affine(column)})[0]
            for row, column in itertools.product(range(3), repeat=2)
        ]
        return by_rows(by_columns(taps, 3, first.transform_filter), second.transform_filter)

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
        return place

    def _patch(self, pixel: Scalar) -> list[Scalar]:
        """An expression of the pixel under a tap, at each pixel that a tile reads."""
        first_tap: dict[Scalar, Scalar] = dict.fromkeys(self.taps, affine(0))
        steps = itertools.product(*(range(algorithm.inputs) for algorithm in self.algorithms))
        return [substitute([pixel], self._place(step, overhang=2) | first_tap)[0] for step in steps]

    def _inputs(self) -> tuple[Scalar, ...]:
        left = self.found.left
        assert isinstance(left, Load)
        channels = [d for d, i in enumerate(left.indices) if not i.free.isdisjoint(self.channels)]
        if isinstance(left.buffer, Temporary) and channels:
            left.buffer.wanted_innermost = channels[-1]
        return self._both_ways(self._patch(left), *(a.transform_input for a in self.algorithms))

    def _outputs(
        self, products: Sequence[Scalar], pixel: Load
    ) -> tuple[tuple[Load, ...], tuple[Scalar, ...]]:
        """The stores go backwards, so that what lies past the edge is overwritten."""
        stage, total = self.found.stage, self.found.reduction
        steps = list(itertools.product(*(range(a.outputs) for a in self.algorithms)))
        places = [self._place(step, overhang=0) for step in steps]
        first, second = self.algorithms

        def down(*column: Scalar) -> list[Scalar]:
            """A column is measured while it is in registers."""
            return [*first.transform_output(*column), total_size(column)]

        *rows, sizes = by_columns(products, second.inputs, down)
        pixels, direct_sum = self._patch(pixel), self._direct_sum()
        (centre,) = substitute([pixel], dict.fromkeys(self.taps, affine(1)))
        central = itertools.product(first.central_outputs, second.central_outputs)
        tile = Tile(
            values=by_rows(rows, second.transform_output),
            direct_sums=[substitute([direct_sum], place)[0] for place in places],
            outside=list(map(self._outside, steps, places)),
            windows=self._both_ways(pixels, sliding_maxima, sliding_maxima),
            column_sizes=sizes,
            pixels=pixels,
            central_pixels=[substitute([centre], places[steps.index(s)])[0] for s in central],
        )
        product = Variable(_FLOAT)
        epilogue = stage.substitute({total: total.started(product)})
        copies = [
            epilogue.substitute(place | {product: value})
            for place, value in zip(places, checked(tile), strict=True)
        ][::-1]
        return tuple(copy.targets[0] for copy in copies), tuple(copy.values[0] for copy in copies)

    def _outside(self, steps: Sequence[int], place: Mapping[Scalar, Scalar]) -> list[Scalar]:
        """The conditions under which a position within a tile is past the image's edge."""
        return [
            Op("cmpi", (index, place[window.position]), DType.BOOL, "ne")
            for window, algorithm, tile, step in zip(
                self.windows, self.algorithms, self.tiles, steps, strict=True
            )
            if (index := tile * algorithm.outputs + step) is not place[window.position]
        ]

    def _direct_sum(self) -> Scalar:
        """It is a fold, so that it keeps this order and no pass cuts it into parts."""
        running = Variable(_FLOAT)
        term = Op("fma", (self.found.left, self.found.right, running), _FLOAT)
        return reduction([*self.taps, *self.channels], running, Constant(0.0, _FLOAT), term)

    def _both_ways(
        self, tile: Sequence[Scalar], down: Transform, across: Transform
    ) -> tuple[Scalar, ...]:
        return by_rows(by_columns(tile, self.algorithms[1].inputs, down), across)


def _packed(weight: Load, axes: Sequence[Axis]) -> Weight:
    """A copy whose dimensions are these axes."""
    offset = affine(0)
    for index, size in zip(weight.indices, weight.buffer.shape, strict=True):
        offset = offset * size + index
    return Packer().pack(Load(weight.buffer, (offset,)), axes, _FLOAT)


def _transformed(matrix: Array, filters: Weight) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):  # such filters get direct sums
        return matrix @ filters.fetch().astype(np.float32, order="C").reshape(9, -1)
