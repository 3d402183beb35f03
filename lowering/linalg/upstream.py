"""Where xDSL falls short of upstream MLIR: a missing op, a wrong verifier, lossy constants, and
constructors that are not safe on threads.
"""

import io
from typing import TypeVar

from xdsl.dialects import arith, builtin, tensor
from xdsl.dialects.linalg.ops import FillOp, TransposeOp, YieldOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.printer import Printer
from xdsl.traits import Pure


@irdl_op_definition
class RemfOp(arith.FloatingPointLikeBinaryOperation):
    """C's `fmod`."""

    name = "arith.remf"
    traits = traits_def(Pure())


class ReshapeOp(tensor.ReshapeOp):
    def verify_(self) -> None:
        # xDSL multiplies dynamic sizes as if they were numbers.
        types = self.source.type, self.result.type
        if all(isinstance(t, builtin.TensorType) and t.has_static_shape() for t in types):
            super().verify_()


def fill(filler: SSAValue, output: SSAValue) -> FillOp:
    return _moving(FillOp, filler, output, {})


def transpose(x: SSAValue, output: SSAValue, permutation: Attribute) -> TransposeOp:
    return _moving(TransposeOp, x, output, {"permutation": permutation})


_Named = TypeVar("_Named", FillOp, TransposeOp)


def _moving(
    op: type[_Named], source: SSAValue, output: SSAValue, properties: dict[str, Attribute]
) -> _Named:
    """xDSL builds this body with an implicit builder, which captures every thread's new ops."""
    body = Block(arg_types=FillOp.body_arg_types((source, output)))
    body.add_op(YieldOp(body.args[0]))
    return op.build(
        operands=[[source], [output]],
        result_types=[[output.type]],
        properties=properties,
        regions=[Region(body)],
    )


class _ExactPrinter(Printer):
    """xDSL reads hexadecimal elements back as integers, and prints 0.0 for a mix of both zeros."""

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, builtin.DenseIntOrFPElementsAttr) and _is_lossy(attribute):
            self.print_string(f'dense<"0x{attribute.data.data.hex().upper()}"> : ')
            attribute = attribute.type
        super().print_attribute(attribute)


def _is_lossy(dense: builtin.DenseIntOrFPElementsAttr) -> bool:
    if not isinstance(dense.get_element_type(), builtin.AnyFloat):
        return False
    return not any(dense.get_values()) or "0x" in str(dense).partition(":")[0]


def exact_text(operation: Operation) -> str:
    stream = io.StringIO()
    _ExactPrinter(stream).print_op(operation)
    return stream.getvalue() + "\n"
