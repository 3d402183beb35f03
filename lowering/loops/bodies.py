"""Reads the body of a `linalg.generic` into a scalar expression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr
from xdsl.dialects.linalg.ops import FillOp, GenericOp, IndexOp
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)

from paddlefx.lowering.linalg.lowered import Lowered
from paddlefx.lowering.linalg.types import element_dtype
from paddlefx.lowering.loops.buffers import Buffer
from paddlefx.lowering.loops.contractions import CLIPPED
from paddlefx.lowering.loops.scalars import (
    INDEX,
    Affine,
    Constant,
    Load,
    Op,
    Scalar,
    Variable,
    affine,
    axes_in,
    counter,
    reduction,
)
from paddlefx.paddle_dialect import DType

ASSOCIATIVE = frozenset(
    "addf mulf maximumf minimumf addi muli maxsi minsi maxui minui andi ori".split()  # noqa: SIM905
)


def dtype_of(value: SSAValue) -> DType:
    return DType.of_numpy(element_dtype(value.type))


def constant_of(value: SSAValue) -> Constant:
    op = value.owner
    assert isinstance(op, arith.ConstantOp)
    assert isinstance(op.value, FloatAttr | IntegerAttr)
    return Constant(op.value.value.data, dtype_of(value))


def generic_value(
    op: GenericOp, at: Sequence[Affine], lowered: Lowered, buffers: Mapping[SSAValue, Buffer]
) -> Scalar:
    """The element of the op's result at the given indices."""
    reduced = [counter(size) for size in lowered.loop_sizes(op)[len(at) :]]
    body = _Body([*at, *reduced], lowered, buffers)
    block = op.body.block
    for argument, operand, indexing in zip(block.args, op.operands, op.indexing_maps, strict=True):
        body.scalars[argument] = body.element(operand, indexing.data.results)
    initial = body.scalars[block.args[-1]]
    running = Variable(initial.dtype)
    if reduced:
        body.scalars[block.args[-1]] = running
    *ops, terminator = block.ops
    for inner in ops:
        body.read(inner)
    value = body[terminator.operands[0]]
    if not reduced:
        return body.checked(value)
    if isinstance(value, Op) and value.name in ASSOCIATIVE and running in value.operands:
        term = value.operands[1 - value.operands.index(running)]
        if running not in term.free:
            return reduction(axes_in(*reduced), value.name, initial, body.checked(_marked(term)))
    return reduction(axes_in(*reduced), running, initial, body.checked(value))


def _marked(term: Scalar) -> Scalar:
    """A clipped product's select gets a mark, since fusion can make others that look alike."""
    match term:
        case Op("mulf", [left, Op("select", choice)]):
            return term.rebuild([left, Op("select", choice, term.dtype, CLIPPED)])
    return term


class _Body:
    def __init__(
        self, loops: Sequence[Affine], lowered: Lowered, buffers: Mapping[SSAValue, Buffer]
    ) -> None:
        self.scalars: dict[SSAValue, Scalar] = {}
        self._loops = loops
        self._lowered = lowered
        self._buffers = buffers
        self._checks: list[tuple[Scalar, str]] = []

    def __getitem__(self, value: SSAValue) -> Scalar:
        if value in self.scalars:
            return self.scalars[value]
        if isinstance(value.type, IndexType):
            return affine(self._lowered.size(value))
        return constant_of(value)

    def element(self, operand: SSAValue, indices: Sequence[AffineExpr]) -> Scalar:
        if isinstance(operand.owner, FillOp):
            return constant_of(operand.owner.operands[0])
        return Load(self._buffers[operand], tuple(map(self._index, indices)))

    def checked(self, value: Scalar) -> Scalar:
        for condition, message in self._checks:
            value = Op("check", (value, condition), value.dtype, message)
        return value

    def read(self, op: Operation) -> None:
        if isinstance(op, cf.AssertOp):
            self._checks.append((self[op.arg], op.msg.data))
        else:
            self.scalars[op.results[0]] = self._scalar(op)

    def _scalar(self, op: Operation) -> Scalar:
        result, detail = op.results[0], ""
        match op:
            case arith.ConstantOp():
                constant = constant_of(result)
                is_index = isinstance(result.type, IndexType)
                return affine(int(constant.value)) if is_index else constant
            case IndexOp():
                return self._loops[op.dim.value.data]
            case tensor.ExtractOp():
                return Load(self._buffers[op.tensor], tuple(affine(self[i]) for i in op.indices))
            case arith.CmpfOp():
                detail = arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data]
            case arith.CmpiOp():
                detail = arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]
        name, operands = op.name.partition(".")[2], tuple(self[value] for value in op.operands)
        dtype = dtype_of(result)
        return _index_arithmetic(name, operands, dtype) or Op(name, operands, dtype, detail)

    def _index(self, expression: AffineExpr) -> Affine:
        match expression:
            case AffineDimExpr(position):
                return self._loops[position]
            case AffineConstantExpr(value):
                return affine(value)
            case AffineBinaryOpExpr(AffineBinaryOpKind.Add, left, right):
                return self._index(left) + self._index(right)
            case AffineBinaryOpExpr(AffineBinaryOpKind.Mul, left, AffineConstantExpr(factor)):
                return self._index(left) * factor
            case AffineBinaryOpExpr(AffineBinaryOpKind.FloorDiv, left, AffineConstantExpr(divisor)):
                return self._index(left) // divisor
            case AffineBinaryOpExpr(AffineBinaryOpKind.Mod, left, AffineConstantExpr(divisor)):
                return self._index(left) % divisor
        raise NotImplementedError(f"a stage cannot index by {expression}")


def _index_arithmetic(name: str, operands: tuple[Scalar, ...], dtype: DType) -> Scalar | None:
    """Keep indices affine where they are, so that their strides stay known."""
    if name == "index_cast" and operands[0].dtype is dtype is INDEX:
        return operands[0]
    if name not in ("addi", "subi", "muli") or not any(isinstance(x, Affine) for x in operands):
        return None
    left, right = (affine(int(x.value) if isinstance(x, Constant) else x) for x in operands)
    if name != "muli":
        return left + right if name == "addi" else left - right
    index, factor = (left, right) if left.terms else (right, left)
    return None if factor.terms else index * factor.offset
