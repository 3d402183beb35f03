"""How a convolution's pixels are grouped into tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from paddlefx.lowering.cpu.schedule.winograd.transforms import (
    Algorithm,
    Transform,
    by_columns,
    by_rows,
)
from paddlefx.lowering.loops.buffers import ceil_div
from paddlefx.lowering.loops.contractions import Contraction
from paddlefx.lowering.loops.scalars import (
    INDEX,
    Affine,
    Axis,
    Load,
    Op,
    Scalar,
    affine,
    axes_in,
    counter,
    substitute,
)
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.sizes.expressions import exact_quotient

Steps: TypeAlias = tuple[int, ...]
"""How far a pixel is from its tile's corner, along each side."""


class Window(NamedTuple):
    """A dimension along which three taps slide by one."""

    position: Axis
    tap: Axis


def windows_of(found: Contraction) -> list[Window]:
    indices = found.left.indices if isinstance(found.left, Load) else ()
    return [
        Window(position, tap)
        for index in indices
        for position, tap in itertools.permutations(axes_in(index), 2)
        if dict(index.terms) == {position: 1, tap: 1}
        if position in found.rows and tap in found.reduction.over and tap.extent == 3
        if sum(not other.free.isdisjoint(index.free) for other in indices) == 1
    ]


class Side:
    """A window's positions, in tiles of as many as its algorithm computes at once."""

    def __init__(self, window: Window, algorithm: Algorithm) -> None:
        (self.position, self.tap), self.algorithm = window, algorithm
        self.tile = counter(ceil_div(self.position.extent, algorithm.outputs))

    def at(self, step: int) -> Affine:
        return self.tile * self.algorithm.outputs + step

    def clamped(self, step: int, overhang: int) -> Affine:
        """Past the edge of the image and its `overhang`, it is the last position inside."""
        extent, outputs = self.position.extent, self.algorithm.outputs
        sure = (extent - 1) % outputs if isinstance(extent, int) else 0
        if exact_quotient(extent, outputs) is not None or step <= sure + overhang:
            return self.at(step)
        return affine(Op("minsi", (self.at(step), affine(extent - 1 + overhang)), INDEX))


class Tiling:
    """A convolution's axes by their roles, once its pixels are in tiles."""

    def __init__(
        self, found: Contraction, windows: Sequence[Window], algorithms: Sequence[Algorithm]
    ) -> None:
        self.found, self.algorithms = found, algorithms
        self.sides = list(map(Side, windows, algorithms))
        self.planes = math.prod(algorithm.inputs for algorithm in algorithms)
        spatial = {axis for window in windows for axis in window}
        self.taps = [window.tap for window in windows]
        self.images = [axis for axis in found.rows if axis not in spatial]
        self.rows = [*self.images, *axes_in(*(side.tile for side in self.sides))]
        self.groups = [a for a in found.stage.axes if a not in (*found.rows, *found.columns)]
        self.channels = [axis for axis in found.reduction.over if axis not in spatial]
        self.filter_axes = (*self.groups, *self.channels, *found.columns)

    @property
    def outputs(self) -> list[Steps]:
        return list(itertools.product(*(range(a.outputs) for a in self.algorithms)))

    def place(self, steps: Steps, overhang: int = 0) -> dict[Scalar, Scalar]:
        pairs = zip(self.sides, steps, strict=True)
        return {side.position: side.clamped(step, overhang) for side, step in pairs}

    def outside(self, steps: Steps) -> list[Scalar]:
        """Conditions, any of which puts an output past the image's edge."""
        return [
            Op("cmpi", (side.at(step), side.clamped(step, 0)), DType.BOOL, "ne")
            for side, step in zip(self.sides, steps, strict=True)
            if side.at(step) is not side.clamped(step, 0)
        ]

    def under(self, scalar: Scalar, tap: Steps) -> Scalar:
        return substitute([scalar], dict(zip(self.taps, map(affine, tap), strict=True)))[0]

    def patch(self, pixel: Scalar) -> list[Scalar]:
        """An expression of the pixel under a tap, at each pixel that a tile reads."""
        first = self.under(pixel, (0, 0))
        inputs = itertools.product(*(range(algorithm.inputs) for algorithm in self.algorithms))
        return [substitute([first], self.place(steps, overhang=2))[0] for steps in inputs]

    def transformed(
        self, patch: Sequence[Scalar], down: Transform, across: Transform
    ) -> list[Scalar]:
        return by_rows(by_columns(patch, self.algorithms[1].inputs, down), across)
