"""The elements of small tensors that follow from sizes and constants alone.

Paddle passes sizes round as tensors. Following them through the few ops that such code uses keeps
`paddle.shape(x)[0]` as symbolic as `x.shape[0]`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from paddlefx.paddle_dialect import DType, Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import Arguments, leaves, map_leaves
from paddlefx.paddle_dialect.ir.definition import AnyOp, emitting
from paddlefx.paddle_dialect.ir.subgraph import closed_slice
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.ops.structural import constant_array
from paddlefx.paddle_dialect.sizes import expressions
from paddlefx.paddle_dialect.sizes.environment import equal, hint_of, simplify
from paddlefx.paddle_dialect.sizes.expressions import Expr
from paddlefx.paddle_dialect.support.errors import Undecidable

Reader: TypeAlias = Callable[[Tensor], Array | None]
"""Gives a tensor's elements, some of which may be symbolic sizes, or None if they are unknown."""

MOST_ELEMENTS = 64

# The whole numbers that each dtype holds exactly.
_LIMITS = {DType.INT32: 2**31, DType.INT64: 2**63, DType.FLOAT32: 2**24, DType.FLOAT64: 2**53}
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def elements(tensor: Tensor) -> Array | None:
    """An array of Python numbers and sizes, or None where plain arithmetic cannot tell them."""
    nodes = closed_slice(tensor, _may_have_rule)
    if nodes is None:
        return None
    arithmetic = _Arithmetic()
    try:
        for node in nodes:
            arithmetic.run(node)
    except Undecidable:
        return None
    return arithmetic.arrays[tensor]


def _may_have_rule(node: Node) -> bool:
    return node.op.is_composite or node.op in _RULES or node.op is ops.constant


def read_numbers(tree: Any, read: Reader) -> Any:
    """An attribute with the tensors in it replaced by their numbers, where those are known."""
    if isinstance(tree, tuple | list):
        return tuple(_number(item, read) if isinstance(item, Tensor) else item for item in tree)
    array = read(tree) if isinstance(tree, Tensor) and tree.ndim <= 1 else None
    return tree if array is None else map_leaves(lambda number: number, array.tolist())


def _number(tensor: Tensor, read: Reader) -> object:
    array = read(tensor) if tensor.numel == 1 else None
    return tensor if array is None else array.item()


class _Arithmetic:
    """Takes the place of a graph, so that composite ops need no rule of their own."""

    def __init__(self) -> None:
        self.arrays: dict[Tensor, Array] = {}

    def run(self, node: Node) -> None:
        if (array := constant_array(node.result)) is not None:
            self.arrays[node.result] = array.astype(object)
            return
        with emitting(self):
            results = node.apply(node.arguments)
        self.arrays |= {
            old: self.arrays[new] for old, new in zip(node.results, results, strict=True)
        }

    def emit(self, op: AnyOp, arguments: Arguments, inferred: list[Tensor]) -> list[Tensor]:
        if op.is_composite:
            return list(leaves(op.decompose(arguments)))
        result = inferred[0]
        _expect(op in _RULES and result.is_static and result.numel <= MOST_ELEMENTS)
        given = {name: map_leaves(self._array, tree) for name, tree in arguments.items()}
        array = np.asarray(_RULES[op](result.static_shape, *given.values()), dtype=object)
        self.arrays[result] = _each(lambda number: _stored(number, result.dtype))((), array)
        return inferred

    def _array(self, leaf: object) -> object:
        return self.arrays[leaf] if isinstance(leaf, Tensor) else leaf


def _expect(condition: object) -> None:
    if not condition:
        raise Undecidable("the elements are not plain sizes")


def _stored(number: Size | float, dtype: DType) -> Size | float:
    """The number as an element of that dtype."""
    if dtype is DType.BOOL:
        return bool(number)
    _expect(dtype in _LIMITS)
    if isinstance(number, Expr):
        # Only float32 is narrow enough for a real size to overflow it.
        rounds = dtype is DType.FLOAT32 and hint_of(number) is not None
        _expect(not rounds or number < _LIMITS[dtype])
        return simplify(number)
    _expect(abs(number) <= _LARGEST_FLOAT32 if dtype.is_float else abs(number) < _LIMITS[dtype])
    stored: int | float = dtype.numpy.type(number).item()
    return stored


def _whole(number: Size | float) -> Size:
    if isinstance(number, Expr):
        return number
    _expect(number == int(number))
    return int(number)


def _each(function: Callable[..., object]) -> Callable[..., Array]:
    def rule(shape: tuple[int, ...], *operands: Array) -> Array:
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), dtype=object)

    return rule


def _on_sizes(function: Callable[[Size, Size], object]) -> Callable[..., Array]:
    return _each(lambda a, b: function(_whole(a), _whole(b)))


def _division(function: Callable[[Size, Size], Size | None]) -> Callable[..., Array]:
    def divide(a: Size, b: Size) -> Size | None:
        _expect(b)
        quotient = function(a, b)
        _expect(quotient is not None)
        return quotient

    return _on_sizes(divide)


def _scale(shape: tuple[int, ...], x: Array, scale: float, bias: float, after: bool) -> Array:
    factor, offset = _whole(scale), _whole(bias)
    return _each(lambda n: _whole(n) * factor + (offset if after else offset * factor))(shape, x)


def _slice(shape: tuple[int, ...], x: Array, axes: tuple[int, ...], *bounds: Any) -> Array:
    index: list[Any] = [slice(None)] * x.ndim
    for axis, *ends in zip(axes, *bounds, strict=True):
        index[axis] = slice(*map(int, ends))
    return x[(*index, ...)]


def _take(shape: tuple[int, ...], x: Array, index: Array, axis: int) -> Array:
    positions = [int(position) for position in index.flat]
    _expect(all(0 <= position < x.shape[axis] for position in positions))
    return np.take(x, positions, axis).reshape(shape)


def _reduction(function: Callable[[list[Any]], object]) -> Callable[..., Array]:
    def rule(shape: tuple[int, ...], x: Array, *options: object) -> Array:
        _expect(expressions.product(shape) == 1)
        return np.full(shape, function([_whole(number) for number in x.flat]), dtype=object)

    return rule


_RULES: dict[AnyOp, Callable[..., Array]] = {
    ops.full: lambda shape, _, value, dtype: np.full(shape, value, dtype=object),
    **dict.fromkeys((ops.assign, ops.detach, ops.cast), lambda shape, x, *_: x),
    ops.reshape: lambda shape, x, _: x.reshape(shape),
    ops.expand: lambda shape, x, _: np.broadcast_to(x, shape),
    ops.concat: lambda shape, parts, axis: np.concatenate(parts, axis),
    ops.flip: lambda shape, x, axes: np.flip(x, axes),
    ops.strided_slice: _slice,
    ops.gather: _take,
    ops.index_select: _take,
    ops.scale: _scale,
    ops.add: _on_sizes(operator.add),
    ops.subtract: _on_sizes(operator.sub),
    ops.multiply: _on_sizes(operator.mul),
    ops.maximum: _on_sizes(expressions.maximum),
    ops.minimum: _on_sizes(expressions.minimum),
    ops.divide: _division(expressions.exact_quotient),
    ops.floor_divide: _division(operator.floordiv),
    ops.remainder: _division(operator.mod),
    ops.equal: _on_sizes(equal),
    ops.not_equal: _on_sizes(lambda a, b: not equal(a, b)),
    ops.less_than: _on_sizes(operator.lt),
    ops.less_equal: _on_sizes(operator.le),
    ops.greater_than: _on_sizes(operator.gt),
    ops.greater_equal: _on_sizes(operator.ge),
    ops.isfinite: _each(lambda number: _whole(number) is not None),
    ops.sum: _reduction(sum),
    ops.prod: _reduction(expressions.product),
    ops.all: _reduction(all),
    ops.any: _reduction(any),
}
