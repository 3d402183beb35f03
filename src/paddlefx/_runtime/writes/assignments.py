"""`x[index] = values` in one form, and the ops of a graph that come to that."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from paddlefx.paddle_dialect import DType, Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ops import ranges
from paddlefx.paddle_dialect.ops.checks import Sizes, checked_axis, replaced
from paddlefx.paddle_dialect.ops.composing import along, converted, expanded, reshaped
from paddlefx.paddle_dialect.ops.ranges import Range
from paddlefx.paddle_dialect.ops.slicing import assigned_shape
from paddlefx.paddle_dialect.sizes.environment import broadcast
from paddlefx.paddle_dialect.sizes.expressions import product

Index = tuple[Range | Tensor, ...]
"""For each axis, a range or a vector of positions. The vectors have one length."""


@dataclass(frozen=True, eq=False)
class Assignment:
    """`values` has an axis for the positions, if there are any, and then one for each range."""

    index: Index
    values: Tensor
    accumulates: bool = False
    may_repeat: bool = False

    @property
    def ranges(self) -> dict[int, Range]:
        return {axis: entry for axis, entry in enumerate(self.index) if isinstance(entry, Range)}

    @property
    def positions(self) -> dict[int, Tensor]:
        return {axis: entry for axis, entry in enumerate(self.index) if isinstance(entry, Tensor)}

    @property
    def leading_shape(self) -> Sizes:
        """That of the positions."""
        return self.values.shape[: bool(self.positions)]

    def with_index(self, index: Index) -> Assignment:
        """The same values in the same order, for other places."""
        vectors = [entry.shape for entry in index if isinstance(entry, Tensor)]
        counts = [entry.count for entry in index if isinstance(entry, Range)]
        shape = (*vectors[0], *counts) if vectors else tuple(counts)
        return replace(self, index=index, values=reshaped(self.values, shape))

    def with_ranges_in_order(self, axes: Sequence[int]) -> Tensor:
        """The values, with the axes of these ranges first among those of all."""
        own, skipped = list(self.ranges), len(self.leading_shape)
        order = [own.index(axis) + skipped for axis in dict.fromkeys([*axes, *own])]
        return transposed(self.values, (*range(skipped), *order))

    def spelled_out(self, axes: Collection[int]) -> Assignment:
        """The same, with positions in place of any ranges along these axes."""
        spelled = {axis: part for axis, part in self.ranges.items() if axis in axes}
        if not spelled:
            return self
        grid = (*self.leading_shape, *(part.count for part in spelled.values()))
        vectors = {axis: along(vector, 0, len(grid)) for axis, vector in self.positions.items()}
        for place, (axis, part) in enumerate(spelled.items(), len(self.leading_shape)):
            vectors[axis] = along(within(part, ops.arange(0, part.count)), place, len(grid))
        index = tuple(
            flattened(vectors[axis], grid) if axis in vectors else entry
            for axis, entry in enumerate(self.index)
        )
        return replace(self, values=self.with_ranges_in_order(list(spelled))).with_index(index)

    def forwards(self) -> Assignment:
        """The same, with positive steps."""
        index, values = list(self.index), self.values
        for place, (axis, part) in enumerate(self.ranges.items(), len(self.leading_shape)):
            if part.step < 0:
                last = part.first + (part.count - 1) * part.step
                index[axis] = Range(last, part.count, -part.step)
                values = ops.flip(values, (place,))
        return replace(self, index=tuple(index), values=values)


def whole(shape: Sizes) -> tuple[Range, ...]:
    return tuple(Range(0, size) for size in shape)


def integer(size: Size) -> Tensor:
    return ops.full((), size, DType.INT64)


def within(part: Range, positions: Tensor) -> Tensor:
    """From positions in a range to those along its axis."""
    scaled = positions if part.step == 1 else positions * integer(part.step)
    return scaled if part.first == 0 else scaled + integer(part.first)


def flattened(x: Tensor, shape: Sizes) -> Tensor:
    return reshaped(expanded(x, shape), (product(shape),))


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else ops.transpose(x, tuple(order))


def checked(index: Tensor, size: Size, gathers: bool = False) -> Tensor:
    """A vector of the positions, counted from the front. Each op raises in its own way."""
    check = ops.gather if gathers else ops.index_select
    return check(ops.arange(0, size), reshaped(index, (index.numel,)))


def written_operand(node: Node) -> Tensor | None:
    """The tensor of which this op may make a copy with some elements replaced."""
    if node.op in (ops.set_value_with_tensor, ops.index_add):
        return node.operands[0]
    if node.op is ops.where:
        return node.operands[2]
    return node.operands[0] if node.op is ops.generic and node["kernel"] in _KERNELS else None


def assignments_of(node: Node, is_differentiated: bool) -> list[Assignment] | None:
    """What such an op does to its `written_operand`, or None if it may write all of it."""
    if node.op is ops.set_value_with_tensor:
        return [_sliced(node)]
    if node.op is ops.where:
        return _picked(*node.operands)
    if node.op is ops.index_add:
        x, axis = node["x"], checked_axis(node["axis"], node["x"].ndim)
        values = transposed(node["add_value"], sorted(range(x.ndim), key=lambda a: a != axis))
        return [_at(x, {axis: checked(node["index"], x.shape[axis])}, values, accumulates=True)]
    found = _KERNELS[node["kernel"]](*node["arguments"])
    if found and is_differentiated and node["kernel"] == "put_along_axis":
        return [_with_gradient_for_winners(found[0], *node["arguments"])]
    return found


def selected_by(node: Node) -> tuple[Range, ...]:
    """The ranges of a `strided_slice` or a `set_value_with_tensor`."""
    steps = node["strides" if node.op is ops.strided_slice else "steps"]
    return tuple(ranges.select(node["x"].shape, node["axes"], node["starts"], node["ends"], steps))


def _at(
    x: Tensor, positions: Mapping[int, Tensor], values: Tensor, accumulates: bool = False
) -> Assignment:
    index = tuple(positions.get(axis, part) for axis, part in enumerate(whole(x.shape)))
    return Assignment(index, converted(values, x.dtype), accumulates, True).with_index(index)


def _sliced(node: Node) -> Assignment:
    selected, values = selected_by(node), node["values"]
    counts = tuple(part.count for part in selected)
    shape = assigned_shape(counts, node["decrease_axes"], node["none_axes"])
    values = expanded(values, (1,) * (values.ndim - len(shape)) + shape)
    return Assignment(selected, values).with_index(selected)


def pick_of(condition: Tensor, new: Tensor, x: Tensor) -> tuple[int, Tensor, Tensor] | None:
    """The axis, the index and the values, if this `where` is how `x[index] = values` is traced."""

    def source(tensor: Tensor, op: object) -> Tensor:
        node = tensor.producer
        return node.operands[0] if node and node.op is op else tensor

    mask, values = source(condition, ops.expand), source(new, ops.expand)
    test, axis = source(mask, ops.reshape).producer, x.ndim - mask.ndim
    if test is None or test.op is not ops.equal or not 0 <= axis < x.ndim:
        return None
    counter, chosen = (operand.producer for operand in test.operands)
    if not counter or not chosen or counter.op is not ops.arange or chosen.op is not ops.gather:
        return None
    is_pick = (
        (counter["start"], counter["end"], counter["step"]) == (0, x.shape[axis], 1)
        and chosen["x"] is counter.result
        and chosen["index"].ndim == 0
        and mask.shape == (x.shape[axis], *[1] * (mask.ndim - 1))
        and values.shape == replaced(x.shape, axis, 1)
    )
    return (axis, chosen["index"], values) if is_pick else None


def _picked(condition: Tensor, new: Tensor, x: Tensor) -> list[Assignment] | None:
    if (pick := pick_of(condition, new, x)) is None:
        return None
    axis, index, values = pick
    return [_at(x, {axis: checked(index, x.shape[axis], gathers=True)}, values)]


def _index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulates: bool
) -> list[Assignment] | None:
    if not all(index.dtype.is_integer for index in indices):
        return None
    grid = broadcast(*(index.shape for index in indices))
    shape = (*grid, *x.shape[len(indices) :])
    positions = {
        axis: checked(expanded(index, grid), x.shape[axis]) for axis, index in enumerate(indices)
    }
    values = expanded(value, (1,) * (value.ndim - len(shape)) + shape)
    return [_at(x, positions, values, accumulates)]


def _scatter(x: Tensor, index: Tensor, rows: Tensor, overwrites: bool) -> list[Assignment] | None:
    if rows.shape != (*index.shape[:1], *x.shape[1:]) or product(index.shape[1:]) != 1:
        return None
    positions = {0: checked(index, x.shape[0], gathers=True)}
    if overwrites:
        return [_at(x, positions, rows)]
    zeros = ops.full(rows.shape, 0, x.dtype)
    return [_at(x, positions, zeros), _at(x, positions, rows, accumulates=True)]


def _put_along_axis(
    x: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str, includes_self: bool
) -> list[Assignment] | None:
    is_known = reduce == "assign" or (reduce == "add" and includes_self)
    if not is_known or values.shape != indices.shape or indices.ndim != x.ndim:
        return None
    axis, positions = checked_axis(axis, x.ndim), {}
    for other, size in enumerate(indices.shape):
        if other == axis:
            positions[axis] = checked(indices, x.shape[axis], gathers=True)
        else:
            steps = ops.arange(0, size)
            steps = steps if size == x.shape[other] else checked(steps, x.shape[other])
            positions[other] = flattened(along(steps, other, x.ndim), indices.shape)
    return [_at(x, positions, values, accumulates=reduce == "add")]


def _with_gradient_for_winners(
    found: Assignment, x: Tensor, indices: Tensor, _: Tensor, axis: int, *options: object
) -> Assignment:
    """Unlike other assignments, `put_along_axis` gives none to a value that it overwrites."""
    if found.accumulates:
        return found
    numbers, table = ops.arange(0, indices.numel), ops.full(x.shape, 0, DType.INT64)
    arguments = table, indices, reshaped(numbers, indices.shape), axis, *options
    (table,) = ops.generic("put_along_axis", arguments, like=(table,))
    winners = ops.gather_nd(table, ops.stack(tuple(found.positions.values()), -1))
    values = ops.where(ops.equal(winners, numbers), found.values, ops.detach(found.values))
    return replace(found, values=values)


_KERNELS: dict[str, Callable[..., list[Assignment] | None]] = {
    "index_put": _index_put,
    "scatter": _scatter,
    "put_along_axis": _put_along_axis,
}
