"""The steps from a state to a view. Each lifts a write to its result into one to its operand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from paddlefx._runtime.writes.assignments import (
    Assignment,
    Index,
    checked,
    flattened,
    integer,
    whole,
    within,
)
from paddlefx._runtime.writes.writing_ops import selected_by
from paddlefx.paddle_dialect import Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ops.checks import Ints, Sizes, checked_axes, checked_axis, replaced
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.ops.ranges import Range
from paddlefx.paddle_dialect.sizes.expressions import product


@dataclass(frozen=True)
class Slice:
    source: Sizes
    ranges: tuple[Range, ...]
    bounds: Arguments = field(compare=False, default_factory=dict)

    @property
    def is_identity(self) -> bool:
        return self.ranges == whole(self.source)

    def emit(self, x: Tensor) -> Tensor:
        return ops.strided_slice(x, **self.bounds)

    def lift(self, write: Assignment) -> Assignment:
        def placed(part: Range, entry: Range | Tensor) -> Range | Tensor:
            if isinstance(entry, Tensor):
                return within(part, entry)
            return Range(part.first + entry.first * part.step, entry.count, entry.step * part.step)

        return replace(write, index=tuple(map(placed, self.ranges, write.index)))


@dataclass(frozen=True)
class Pick:
    """The slice of one element, at an index that data decides."""

    axis: int
    size: Size
    index: Tensor

    is_identity = False

    def emit(self, x: Tensor) -> Tensor:
        return ops.gather(x, reshaped(self.index, (1,)), self.axis)

    def lift(self, write: Assignment) -> Assignment:
        write = write.spelled_out([self.axis])
        index = list(write.index)
        index[self.axis] = flattened(checked(self.index, self.size, True), write.leading_shape)
        return replace(write, index=tuple(index))


@dataclass(frozen=True)
class Transpose:
    order: Ints

    @property
    def is_identity(self) -> bool:
        return list(self.order) == sorted(self.order)

    def emit(self, x: Tensor) -> Tensor:
        return ops.transpose(x, self.order)

    def lift(self, write: Assignment) -> Assignment:
        inverse = [self.order.index(axis) for axis in range(len(self.order))]
        values = write.with_ranges_in_order([axis for axis in inverse if axis in write.ranges])
        return replace(write, index=tuple(write.index[axis] for axis in inverse), values=values)


@dataclass(frozen=True)
class Reshape:
    source: Sizes
    shape: Sizes

    @property
    def is_identity(self) -> bool:
        return self.source == self.shape

    def emit(self, x: Tensor) -> Tensor:
        return reshaped(x, self.shape)

    def lift(self, write: Assignment) -> Assignment:
        """Axes that the reshape keeps keep their index. Any between them need positions."""
        entire = whole(self.shape)
        olds = [axis for axis, size in enumerate(self.source) if size != 1]
        news = [a for a, size in enumerate(self.shape) if size != 1 or write.index[a] != entire[a]]
        kept: dict[int, int] = {}
        for end in (0, -1):
            while olds and news and self.source[olds[end]] == self.shape[news[end]]:
                kept[olds.pop(end)] = news.pop(end)
        changed: dict[int, Tensor] = {}
        if any(write.index[axis] != entire[axis] for axis in news):
            if not olds:  # only axes of size 1 are left, so no other can take their index
                kept, olds, news = {}, list(range(len(self.source))), list(range(len(self.shape)))
            write = write.spelled_out(news)
            flat = _flat([write.positions[axis] for axis in news], [self.shape[a] for a in news])
            changed = dict(zip(olds, _digits(flat, [self.source[a] for a in olds]), strict=True))
        index: Index = tuple(
            write.index[kept[axis]] if axis in kept else changed.get(axis, part)
            for axis, part in enumerate(whole(self.source))
        )
        return write.with_index(index)


def _flat(digits: Sequence[Tensor], sizes: Sequence[Size]) -> Tensor:
    flat = digits[0]
    for digit, size in zip(digits[1:], sizes[1:], strict=True):
        flat = flat * integer(size) + digit
    return flat


def _digits(flat: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    digits = []
    for axis in range(1, len(sizes)):
        stride = integer(product(sizes[axis:]))
        digits.append(ops.floor_divide(flat, stride))
        flat = flat - digits[-1] * stride
    return [*digits, flat]


Step: TypeAlias = Slice | Pick | Transpose | Reshape
Path: TypeAlias = tuple[Step, ...]


def steps_of(node: Node) -> Path | None:
    """If the op is a view of its first operand."""
    x = node.operands[0]
    if node.op is ops.detach:
        return ()
    if node.op is ops.reshape:
        return (Reshape(x.shape, node.result.shape),)
    if node.op is ops.transpose:
        return (Transpose(tuple(checked_axes(node["perm"], x.ndim))),)
    if node.op is ops.strided_slice:
        bounds = {name: node[name] for name in ("axes", "starts", "ends", "strides")}
        return (Slice(x.shape, selected_by(node), bounds),)
    if node.op is ops.gather and node["index"].ndim == 0:
        axis = checked_axis(node["axis"], x.ndim)
        pick = Pick(axis, x.shape[axis], node["index"])
        return pick, Reshape(replaced(x.shape, axis, 1), node.result.shape)
    return None


def extended(path: Path, *steps: Step) -> Path:
    """In a normal form, in which a reshape or a transpose and its inverse cancel."""
    for step in steps:
        match path[-1:], step:
            case [Reshape(source, _)], Reshape(_, shape):
                path, step = path[:-1], Reshape(source, shape)
            case [Transpose(first)], Transpose(second):
                path, step = path[:-1], Transpose(tuple(first[axis] for axis in second))
        path = path if step.is_identity else (*path, step)
    return path
