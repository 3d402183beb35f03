"""The template for contractions: matmuls, and convolutions with all their strides and groups.

Rows are reached through pointers, so a convolution needs no im2col. The right operand is packed
in panels: once if it is a weight, and otherwise by each task. A strip of rows is multiplied by a
block of panels into scratch memory, from where the rest of the stage is computed and stored.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes import exact_quotient, product

from ..llvm.target import Target
from ..llvm.values import PTR, Pointer, Value
from ..loops.buffers import Temporary, ceil_div, estimate
from ..loops.contractions import Contraction, weight_in
from ..loops.order import in_memory_order
from ..loops.packing import Packer
from ..loops.scalars import Axis, Load, Scalar, Variable, points, row_major
from ..loops.stages import Stage
from .iteration import Lanes, runs, shortest_part, storing_loop, sweep, vector_loop
from .kernel import Kernel, Work
from .loop_nest import count_operations
from .points import Point
from .storage import register_type
from .tiles import Depth, Prefetch, Tile, choose_tile, multiply

_WIDEST_BLOCK = 512  # columns, so that a strip of results stays in the first-level cache


def staged_left(found: Contraction) -> tuple[Stage, Stage] | None:
    """If rows cannot be read through pointers: a stage that stores them, and one that uses that."""
    left, over = found.left, found.reduction.over
    if isinstance(left, Load) and all(left.offset.stride(axis) is not None for axis in over):
        return None
    axes = tuple(axis for axis in (*found.stage.axes, *over) if axis in left.free)
    buffer = Temporary(tuple(axis.extent for axis in axes), left.dtype)
    stored = Load(buffer, (row_major(axes),))
    return Stage(axes, (stored,), (left,), found.stage.sources), found.stage.substitute(
        {left: stored}
    )


class Matmul:
    name = "matmul"

    def __init__(self, found: Contraction, target: Target, packer: Packer) -> None:
        assert isinstance(found.left, Load)
        self.target, self.left, self.right = target, found.left, found.right
        self.dtype = found.reduction.dtype
        self.column = max(found.columns, key=lambda axis: estimate(axis.extent))
        self.rows = in_memory_order(found.rows, self.left)
        self.depth = in_memory_order(found.reduction.over, self.left)
        self.batch = [a for a in found.stage.axes if a not in self.rows and a is not self.column]
        lanes = target.vector_bytes // self.dtype.itemsize
        self.tile = choose_tile(target, lanes, points(self.rows), self.column.extent)
        self.block = self._choose_block()
        self.stage = found.stage
        self.product = Variable(self.dtype)
        total = found.reduction.started(self.product)
        self.epilogue = found.stage.substitute({found.reduction: total})
        self.packed_batch = [axis for axis in self.batch if axis in self.right.free]
        self.packed = None
        weight = weight_in(self.right)
        if weight and all(isinstance(axis.extent, int) for axis in self.depth):
            axes = [*self.packed_batch, *self.depth, self.column]
            outer = len(self.packed_batch)
            self.packed = packer.pack(weight, axes, self.dtype, self.tile.columns, outer)

    def _choose_block(self) -> int:
        """How many columns to take at once: what stays in cache while the rows stream past."""
        depth_bytes = estimate(points(self.depth)) * self.dtype.itemsize
        panels = -(-estimate(self.column.extent) // self.tile.columns)
        # With few rows a block is not reused for long, and a small one is prefetched better.
        rows_fit = estimate(points(self.rows)) * depth_bytes <= self.target.cache_bytes // 2
        budget = self.target.cache_bytes // (16 if rows_fit else 4)
        most = max(1, min(budget // depth_bytes, _WIDEST_BLOCK) // self.tile.columns)
        return -(-panels // -(-panels // most)) * self.tile.columns

    def _piece_extents(self) -> list[Size]:
        blocks = ceil_div(self.column.extent, self.block)
        strips = ceil_div(points(self.rows), self.tile.rows)
        return [*(axis.extent for axis in self.batch), blocks, strips]

    def work(self) -> Work:
        products = points(self.stage.axes) * points(self.depth)
        instructions, flops = count_operations(self.epilogue)
        slowdown = 4 if points(self.rows) == 1 else 1  # then the weights' bandwidth decides
        cycles = ceil_div(products * slowdown + instructions * 2, 2 * self.tile.lanes)
        held = self.tile.rows + (0 if self.packed else points(self.depth))
        scratch = held * self.block * self.dtype.itemsize
        return Work(product(self._piece_extents()), cycles, 2 * products + flops, scratch)

    def emit(self, kernel: Kernel) -> None:
        root = Point(kernel)
        extents = [kernel.size(extent) for extent in self._piece_extents()]
        start, stop = kernel.share(kernel.size(product(self._piece_extents())))
        for (*batch, block), first, end in runs(extents, start, stop):
            point = root.at(dict(zip(self.batch, batch, strict=True)))
            _Block(self, point, block * self.block, extents[-1]).emit(first, end)

    def heights(self) -> list[int]:
        """The heights of tile to generate. Rows are spread evenly, so two do for a static count."""
        rows, tallest = points(self.rows), self.tile.rows
        if isinstance(rows, int):
            strips = -(-rows // tallest)
            return sorted({rows // strips, -(-rows // strips)})
        return sorted({1, tallest // 2, tallest - 1, tallest})

    def merged_depths(self) -> list[tuple[Size, Size]]:
        """The sum's loops as extents and strides, joined where the left operand allows."""
        loops: list[tuple[Size, Size]] = []
        for axis in self.depth:
            extent, stride = axis.extent, dict(self.left.offset.terms).get(axis, 0)
            if loops and loops[-1][1] == extent * stride:
                extent = extent * loops.pop()[0]
            loops.append((extent, stride))
        return loops


class _Block:
    """Emits the work on one block of columns."""

    def __init__(self, plan: Matmul, point: Point, start: Value, strips: Value) -> None:
        self.plan, self.point, self.strips = plan, point, strips
        self.kernel, self.code = point.kernel, point.code
        self.start = start
        self.stop = (start + plan.block).min(self.kernel.size(plan.column.extent))
        self.depth = self.kernel.size(points(plan.depth))
        self.results = Pointer(self.kernel.scratch.address, register_type(plan.dtype))
        self.panels = self._packed_weights() if plan.packed else self._pack()

    def emit(self, first: Value, end: Value) -> None:
        rows = self.kernel.size(points(self.plan.rows))
        shortest, taller = rows // self.strips, rows % self.strips
        prefetch = self._prefetch(end - first)
        for strip in self.code.loop(first, end):
            top = strip * shortest + strip.min(taller)
            height = (
                shortest if taller.known == 0 else (strip < taller).select(shortest + 1, shortest)
            )
            self._multiply(self._row_pointers(top, height), height, prefetch)
            self._finish_rows(top, height)

    def _packed_weights(self) -> Pointer:
        plan = self.plan
        assert plan.packed is not None
        batch = row_major(plan.packed_batch) * product(plan.packed.shape[len(plan.packed_batch) :])
        return self.point.address(Load(plan.packed, (batch,))).at(self.start * self.depth)

    def _pack(self) -> Pointer:
        plan, width = self.plan, self.plan.tile.columns
        panels = self.results.at(plan.tile.rows * plan.block)
        for column, mask in vector_loop(self.start, self.stop, width, plan.column.extent):
            point = self.point.at({plan.column: column}, Lanes(plan.column, width, mask))
            panel = panels.at((column - self.start) * self.depth)
            for step, bound in self._enumerate(plan.depth, self.code.constant(0), self.depth):
                panel.at(step * width).store(point.at(bound)[plan.right].splat(width))
        return panels

    def _prefetch(self, strips: Value) -> Prefetch | None:
        """Spread the fetching of the next block of weights over the work on this one."""
        plan = self.plan
        if (
            plan.packed is None
            or estimate(plan.packed.bytes)
            <= plan.block * estimate(points(plan.depth)) * plan.dtype.itemsize
        ):
            return None
        following = self.panels.at(self.depth * plan.block).address
        step = self.code.constant(2 * plan.tile.columns * plan.dtype.itemsize).ceil_div(strips)
        return Prefetch(self.code.variable(following), step)

    def _enumerate(
        self, axes: Sequence[Axis], start: Value, count: Value
    ) -> Iterator[tuple[Value, Mapping[Scalar, Value]]]:
        """Number some row-major positions of `axes` from 0."""
        number = self.code.variable(0)
        extents = [self.kernel.size(axis.extent) for axis in axes]
        for coordinates in sweep(extents, start, start + count):
            current = number.value
            yield current, dict(zip(axes, coordinates, strict=True))
            number.value = current + 1

    def _row_pointers(self, top: Value, height: Value) -> Pointer:
        plan = self.plan
        table = Pointer(self.code.allocate(PTR, plan.tile.rows), PTR)
        point = self.point.at(dict.fromkeys(plan.depth, self.code.constant(0)))
        for row, bound in self._enumerate(plan.rows, top, height):
            table.at(row).store(point.at(bound).address(plan.left).address)
        return table

    def _multiply(self, table: Pointer, height: Value, prefetch: Prefetch | None) -> None:
        plan, code, tile = self.plan, self.code, self.plan.tile
        depths = [Depth(*map(self.kernel.size, loop)) for loop in plan.merged_depths()]
        heights = plan.heights()
        for lower, rows in zip([0, *heights], heights, strict=False):
            with code.when((height > lower) & (height <= rows)):
                # A tile that is too tall repeats its last row.
                numbers = [row if row <= lower else (height - 1).min(row) for row in range(rows)]
                pointers = [Pointer(table.at(n).load(), self.results.element) for n in numbers]
                for column in code.loop(0, self.stop - self.start, tile.columns):
                    panel = self.panels.at(column * self.depth)
                    sums = multiply(tile, pointers, panel, depths, prefetch)
                    self._keep(tile, sums, self.results.at(column))

    def _keep(self, tile: Tile, sums: Sequence[Sequence[Value]], results: Pointer) -> None:
        for row, vectors in enumerate(sums):
            for position, vector in enumerate(vectors):
                results.at(row * self.plan.block + position * tile.lanes).store(vector)

    def _finish_rows(self, top: Value, height: Value) -> None:
        plan, extent = self.plan, self.plan.column.extent
        (target,), (value,) = plan.epilogue.targets, plan.epilogue.values
        width = plan.tile.lanes
        if plan.block % (2 * width) == 0 and exact_quotient(extent, 2 * width) is not None:
            width *= 2
        shortest = shortest_part(extent, plan.block)
        for row, bound in self._enumerate(plan.rows, top, height):
            point, results = self.point.at(bound), self.results.at(row * plan.block - self.start)
            for column, mask in storing_loop(self.start, self.stop, width, extent, shortest):
                known: dict[Scalar, Value] = {
                    plan.column: column,
                    plan.product: results.at(column).load(width),
                }
                point.at(known, Lanes(plan.column, width, mask)).store(target, value)
