"""The steps that lead from a block of memory to a tensor that views it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import paddle
from paddlefx.frontend import paddle_ops
from paddlefx.frontend.tensors.bindings import real_arguments
from paddlefx.frontend.tensors.breaks import GraphBreak
from paddlefx.paddle_dialect import Tensor, ops
from paddlefx.paddle_dialect.arguments import leaves
from paddlefx.paddle_dialect.definition import emitting
from paddlefx.paddle_dialect.sizes import Expr, Symbol

RESHAPES = frozenset({"reshape", "view_shape", "flatten", "squeeze", "unsqueeze"})
VIEW_KERNELS = RESHAPES | {"transpose", "slice", "strided_slice"}

_METHODS: dict[str, Callable[[paddle.Tensor], paddle.Tensor]] = {
    "detach": lambda x: x.detach(),
    "alias": lambda x: x[...],
    "contiguous": lambda x: x.contiguous(),
}


@dataclass(frozen=True, eq=False)
class View:
    """`paddle._C_ops.<kernel>(x, *arguments)`, or one of three methods that keep the shape."""

    kernel: str
    arguments: tuple[Any, ...] = ()

    like: Tensor | None = None
    """The type of the result, if the dialect has no op for the kernel."""

    @property
    def may_copy(self) -> bool:
        """Whether the step makes a copy when strides leave it no choice."""
        return self.kernel in ("reshape", "flatten", "contiguous")

    @property
    def keeps_order(self) -> bool:
        return self.kernel in RESHAPES or self.kernel in _METHODS

    @property
    def symbols(self) -> set[Symbol]:
        return {
            s for leaf in leaves(self.arguments) if isinstance(leaf, Expr) for s in leaf.symbols
        }

    def emit(self, x: Tensor) -> Tensor:
        if self.like is not None:
            return ops.generic(self.kernel, (x, *self.arguments), like=(self.like,))[0]
        if self.kernel in _METHODS:
            return ops.detach(x) if self.kernel == "detach" else x
        result: Tensor = next(leaves(paddle_ops.emit(self.kernel, (x, *self.arguments))))
        return result

    def infer(self, x: Tensor) -> Tensor:
        with emitting(None):
            return self.emit(x)

    def replay(self, x: paddle.Tensor, bindings: Mapping[Symbol, int]) -> paddle.Tensor:
        if self.kernel in _METHODS:
            return _METHODS[self.kernel](x)
        return getattr(paddle._C_ops, self.kernel)(x, *real_arguments(self.arguments, bindings))

    def scatter(self, x: Tensor, part: Tensor) -> Tensor:
        """`x`, after `part` was written to this view of it."""
        if self.keeps_order:
            return part if part.shape == x.shape else ops.reshape(part, x.shape)
        if self.kernel == "transpose":
            order = [axis % x.ndim for axis in self.arguments[0]]
            return ops.transpose(part, tuple(map(order.index, range(x.ndim))))
        if self.kernel == "slice":
            axes, starts, ends, _, dropped = self.arguments
            steps = (1,) * len(axes)
            return ops.set_value_with_tensor(x, part, starts, ends, steps, axes, dropped)
        if self.kernel == "strided_slice":
            axes, starts, ends, steps = self.arguments
            return ops.set_value_with_tensor(x, part, starts, ends, steps, axes)
        raise GraphBreak(f"a view made by {self.kernel} is written to", "write to a clone() of it")


Path: TypeAlias = tuple[View, ...]


def follow(path: Sequence[View], x: Tensor) -> Tensor:
    for view in path:
        x = view.emit(x)
    return x


def scatter(path: Sequence[View], x: Tensor, part: Tensor) -> Tensor:
    """`x`, after `part` was written to the view of it at the end of `path`."""
    if not path:
        return part
    first, *rest = path
    return first.scatter(x, scatter(rest, first.emit(x), part) if rest else part)
