"""Reshapes, transposes and slices, followed as strides.

Heads can be split off in dozens of ways. Strides say which elements end up where, however it was
written, so a rule need not list the spellings.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from paddlefx.paddle_dialect import Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ops import ranges
from paddlefx.paddle_dialect.ops.checks import Sizes, replaced
from paddlefx.paddle_dialect.passes.idioms.arithmetic import scaled
from paddlefx.paddle_dialect.patterns import ANY, Idiom, idiom, op, require, v
from paddlefx.paddle_dialect.patterns.match import behind_identities
from paddlefx.paddle_dialect.sizes.expressions import exact_quotient, product
from paddlefx.paddle_dialect.support.errors import InvalidOp

_RESHAPING = (
    op.reshape(v.input, ANY)
    | op.flatten(v.input, ...)
    | op.squeeze(v.input, ANY)
    | op.unsqueeze(v.input, ANY)
)
_SPLITTING = (
    op.split(v.input, ...).any_result()
    | op.split_with_num(v.input, ...).any_result()
    | op.unbind(v.input, ...).any_result()
    | op.unstack(v.input, ...).any_result()
)

reshaping = Idiom(_RESHAPING.named("result"), lambda input, result: result)
"""The same elements in the same order. The idiom's value is the reshaped tensor."""

Step: TypeAlias = Tensor | float
"""A view of the tensor before it, or a factor."""


@idiom(
    (_RESHAPING | _SPLITTING | op.transpose(v.input, ANY) | op.slice(v.input, ...)).named("view")
    | scaled(v.input).named("factor")
)
def view_step(input: Tensor, view: Tensor | None = None, factor: float = 1) -> Step:
    return behind_identities(view)[0] if view else factor


@dataclass(frozen=True)
class StridedView:
    """Element `index` is `factor` times the source's at `offset + index · strides`, row-major."""

    shape: Sizes
    strides: Sizes
    offset: Size = 0
    factor: float = 1

    @staticmethod
    def of(shape: Sizes, steps: Sequence[Step]) -> StridedView:
        """What `steps` make of a source of that shape."""
        require(0 not in shape, "a tensor is empty")
        view = StridedView(shape, tuple(product(shape[axis + 1 :]) for axis in range(len(shape))))
        for step in steps:
            if isinstance(step, Tensor):
                view = view._after(step)
            else:
                view = replace(view, factor=view.factor * step)
        return view

    def transposed(self, perm: Sequence[int]) -> StridedView:
        shape, strides = (
            tuple(sizes[axis] for axis in perm) for sizes in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def has_strides(self, *wanted: Size) -> bool:
        """An axis of size 1 has any stride."""
        triples = zip(self.shape, self.strides, wanted, strict=True)
        return all(size == 1 or stride == other for size, stride, other in triples)

    def _after(self, result: Tensor) -> StridedView:
        node = result.producer
        assert node is not None
        require(0 not in result.shape, "a tensor is empty")
        if node.op is ops.transpose:
            return self.transposed(node["perm"])
        if node.op is ops.slice:
            return self._sliced(node)._reshaped(result.shape)
        if len(node.results) > 1:
            return self._part(node, node.results.index(result))._reshaped(result.shape)
        return self._reshaped(result.shape)

    def _narrowed(self, axis: int, first: Size, count: Size) -> StridedView:
        offset = self.offset + first * self.strides[axis]
        return replace(self, shape=replaced(self.shape, axis, count), offset=offset)

    def _sliced(self, node: Node) -> StridedView:
        axes, starts = node["axes"], node["starts"]
        # An index of -1 arrives as the slice -1:0.
        ends = tuple(
            self.shape[axis] if end == 0 and axis in node["decrease_axis"] else end
            for axis, end in zip(axes, node["ends"], strict=True)
        )
        view = self
        for axis, part in enumerate(
            ranges.select(self.shape, axes, starts, ends, (1,) * len(axes))
        ):
            view = view._narrowed(axis, part.first, part.count)
        return view

    def _part(self, node: Node, index: int) -> StridedView:
        axis = node["axis"] % len(self.shape)
        counts = [part.shape[axis] if part.ndim == len(self.shape) else 1 for part in node.results]
        return self._narrowed(axis, sum(counts[:index]), counts[index])

    def _reshaped(self, shape: Sizes) -> StridedView:
        """Split each evenly strided run of elements among the new axes, from the innermost."""
        runs = self._runs()
        left, stride = runs.pop() if runs else (1, 1)
        strides = []
        for size in reversed(shape):
            if left == 1 and runs:
                left, stride = runs.pop()
            rest = exact_quotient(left, size)
            if rest is None:
                raise InvalidOp("a reshape mixes axes that a transpose or a slice has parted")
            strides.append(stride)
            left, stride = rest, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def _runs(self) -> list[tuple[Size, Size]]:
        """The sizes and strides, with the axes merged that are adjacent in the source."""
        runs: list[tuple[Size, Size]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and size != 1 and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        return runs
