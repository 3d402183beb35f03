"""The arith and math ops, applied to whole arrays at once."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation

from paddlefx.lowering.linalg.functions import NUMPY_FUNCTIONS, Function, on_unsigned
from paddlefx.lowering.linalg.types import dense_array, element_dtype
from paddlefx.paddle_dialect.ir.weights import Array

_ORDERS: dict[str, Function] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_PREDICATES: dict[str, Function] = {
    **dict.fromkeys(("eq", "oeq"), np.equal),
    **dict.fromkeys(("ne", "une"), np.not_equal),
    **{prefix + name: order for prefix in "os" for name, order in _ORDERS.items()},
    **{"u" + name: on_unsigned(order) for name, order in _ORDERS.items()},
}


def apply(op: Operation, operands: Sequence[Array]) -> Array:
    """The result of one arith or math op."""
    dtype = element_dtype(op.results[0].type)
    match op:
        case arith.ConstantOp(value=FloatAttr() | IntegerAttr() as number):
            return np.asarray(number.value.data).astype(dtype)
        case arith.ConstantOp():
            return dense_array(op.value)
        case arith.CmpfOp():
            function = _PREDICATES[arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data]]
        case arith.CmpiOp():
            function = _PREDICATES[arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]]
        case _:
            function = NUMPY_FUNCTIONS[op.name]
    return np.asarray(function(*operands)).astype(dtype, copy=False)
