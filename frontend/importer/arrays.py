"""Tensor arrays: the Python lists that a saved loop appends to.

An array is a pair of tensors: the elements of all its members, and a row of sizes for each.
"""

from collections.abc import Sequence
from typing import NamedTuple

from paddlefx.frontend.importer.saved import UNKNOWN, ArrayType, SavedOp, TensorType, Type
from paddlefx.frontend.importer.scope import BlockScope, Handler, Item
from paddlefx.paddle_dialect import DType, Size, Tensor, ops
from paddlefx.paddle_dialect.ops import control
from paddlefx.paddle_dialect.ops.checks import checked_axis
from paddlefx.paddle_dialect.ops.composing import converted, span
from paddlefx.paddle_dialect.sizes.expressions import maximum, minimum
from paddlefx.paddle_dialect.support.errors import InvalidOp, require

_ROW = 9
"""Paddle's highest rank. A shape is filled up with ones."""


class _Array(NamedTuple):
    data: Tensor
    shapes: Tensor

    @property
    def length(self) -> Size:
        return self.shapes.shape[0]

    def edges(self, index: Size) -> tuple[Size, Size]:
        """Where a member starts and ends in `data`. One past the last member is empty."""
        offsets = ops.cumsum(ops.pad(ops.prod(self.shapes, (1,)), (1, 1), 0), 0)
        start, end = (ops.gather(offsets, ops.full((), index + i, DType.INT64)) for i in (0, 1))
        return control.size_of(start), control.size_of(end)

    def position(self, index: Size) -> Size:
        """A negative index counts from the end."""
        return index + minimum(maximum(-index, 0), 1) * self.length

    def replaced(self, index: Size, members: Sequence[Tensor]) -> "_Array":
        """The array with these members in the place of that at `index`."""
        data = [ops.reshape(member, (member.numel,)) for member in members]
        rows = [_row(member) for member in members]
        if index == self.length:
            return _Array(ops.concat((self.data, *data)), ops.concat((self.shapes, *rows)))
        return _Array(
            _spliced(self.data, *self.edges(index), data),
            _spliced(self.shapes, index, index + 1, rows),
        )

    def member(self, index: Size, type: TensorType) -> Tensor:
        row = ops.gather(self.shapes, ops.full((), index, DType.INT64))
        return ops.reshape(span(self.data, 0, *self.edges(index)), tuple(_shape(type.shape, row)))


def _spliced(x: Tensor, start: Size, end: Size, middle: Sequence[Tensor]) -> Tensor:
    return ops.concat((span(x, 0, 0, start), *middle, span(x, 0, end, x.shape[0])))


def _row(x: Tensor) -> Tensor:
    sizes = ops.pad(ops.shape64(x), (0, _ROW - x.ndim), 1)
    return ops.reshape(sizes, (1, _ROW))


def _member_type(scope: BlockScope, array: int, declared: Type) -> TensorType:
    """Prefer the types written to an array, since its declared type is often wrong."""
    match scope.usage.member_types(array) or [declared]:
        case [TensorType() as first, *others]:
            shapes = [first.shape, *(o.shape for o in others if isinstance(o, TensorType))]
            require(len({*map(len, shapes)}) == 1, "the members of an array differ in rank")
            columns = zip(*shapes, strict=True)
            sizes = tuple(each[0] if len({*each}) == 1 else UNKNOWN for each in columns)
            return TensorType(first.dtype, sizes)
    raise InvalidOp("it has a type that paddlefx does not support")


def _shape(saved: Sequence[int], row: Tensor) -> list[Size]:
    """A saved shape, with what it leaves unknown taken from a row."""
    actual = ops.unbind(ops.reshape(row, (_ROW,)))
    pairs = zip(saved, actual, strict=False)
    return [control.size_of(known) if size == UNKNOWN else size for size, known in pairs]


def _array(scope: BlockScope, op: SavedOp) -> _Array:
    match scope[op.operands[0]]:
        case (Tensor() as data, Tensor() as shapes):
            return _Array(data, shapes)
    raise InvalidOp("its first operand must be a tensor array")


def _index(scope: BlockScope, number: int) -> Size:
    known = scope.read_late(scope.tensor(number))
    if known is None:
        raise InvalidOp("its index must be an integer")
    index: Size = known.item()
    return index


def _create(scope: BlockScope, op: SavedOp) -> list[Item]:
    (value,) = op.results
    declared = value.type.element if isinstance(value.type, ArrayType) else None
    dtype = _member_type(scope, value.number, declared).dtype
    return [_Array(ops.full((0,), 0, dtype), ops.full((0, _ROW), 0, DType.INT64))]


def _length(scope: BlockScope, op: SavedOp) -> list[Item]:
    return [ops.full((1,), _array(scope, op).length, DType.INT64)]


def _write(scope: BlockScope, op: SavedOp) -> list[Item]:
    _, member, index = op.operands
    return [_array(scope, op).replaced(_index(scope, index), [scope.tensor(member)])]


def _read(scope: BlockScope, op: SavedOp) -> list[Item]:
    array = _array(scope, op)
    type = _member_type(scope, op.operands[0], op.results[0].type)
    return [array.member(array.position(_index(scope, op.operands[1])), type)]


def _pop(scope: BlockScope, op: SavedOp) -> list[Item]:
    array = _array(scope, op)
    index = array.position(op.attributes["index"])
    type = _member_type(scope, op.operands[0], op.results[1].type)
    return [array.replaced(index, []), array.member(index, type)]


def _join(scope: BlockScope, op: SavedOp) -> list[Item]:
    """Stacks or concatenates the members."""
    array, stacks = _array(scope, op), op.attributes["use_stack"]
    declared, axis = op.results[0].type, op.attributes["axis"]
    if isinstance(declared, TensorType):
        declared = TensorType(declared.dtype, (UNKNOWN,) * (len(declared.shape) - stacks))
    saved = _member_type(scope, op.operands[0], declared).shape
    axis = checked_axis(axis, len(saved) + stacks)
    first = span(array.shapes, 0, 0, 1)
    lengths = converted(ops.flatten(span(array.shapes, 1, axis, axis + 1)), DType.INT32)
    if not stacks and not axis:
        _require_equal(span(array.shapes, 1, 1, _ROW), span(first, 1, 1, _ROW))
        total = control.size_of(ops.sum(span(array.shapes, 1, 0, 1)))
        return [ops.reshape(array.data, (total, *_shape((0, *saved[1:]), first)[1:])), lengths]
    _require_equal(array.shapes, first)
    stack = ops.reshape(array.data, (array.length, *_shape(saved, first)))
    stack = ops.transpose(stack, (*range(1, axis + 1), 0, *range(axis + 1, stack.ndim)))
    return [stack if stacks else ops.flatten(stack, axis, axis + 1), lengths]


def _require_equal(rows: Tensor, row: Tensor) -> None:
    control.assert_(ops.all(ops.equal(rows, row)))


def _copy(scope: BlockScope, op: SavedOp) -> list[Item]:
    require(len(op.operands) == 1, "it takes one array")
    return [_array(scope, op)]


HANDLERS: dict[str, Handler] = {
    "create_array": _create,
    "array_length": _length,
    "array_write_": _write,
    "array_read": _read,
    "slice_array_dense": _read,
    "array_pop": _pop,
    "array_to_tensor": _join,
    "assign_array": _copy,
}
