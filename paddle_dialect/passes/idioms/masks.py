"""Recognising a causal mask, however it was put together from triangles and numbers."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paddlefx.paddle_dialect import Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ops.checks import INDICES
from paddlefx.paddle_dialect.ops.structural import constant_array

_SILENCING = -1e9
"""Adding this makes a score's softmax 0. The -1e4 of some models is not always enough."""
_MOST_OPS = 8
_REPEATING = (ops.reshape, ops.unsqueeze, ops.squeeze, ops.expand, ops.assign)
_COMPARISONS: dict[str, Callable[[float, float], float]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
}
_BINARY = _COMPARISONS | {"multiply": operator.mul, "subtract": operator.sub}


@dataclass(frozen=True)
class _Triangles:
    """A tensor that has one value up to the diagonal of its last two axes, and one above."""

    lower: float
    upper: float


def is_causal(mask: Tensor | None, length: Size) -> bool:
    """Whether adding the mask to the scores hides every later position, and nothing else."""
    if mask is None or mask.shape[-2:] != (length, length):
        return False
    found = _triangles(mask, _MOST_OPS)
    return found is not None and found.lower == 0 and (length == 1 or found.upper <= _SILENCING)


def _triangles(tensor: Tensor, budget: int) -> _Triangles | None:
    node = tensor.producer
    if node is None or not budget:
        return None
    if node.op is ops.constant:
        return _of_constant(tensor)
    if node.op in (ops.full, ops.full_like):
        return _stored(tensor, node["value"], node["value"])
    if node.op.name in _COMPARISONS and (found := _of_positions(node)):
        return found
    operands = [_triangles(operand, budget - 1) for operand in node.operands[:3]]
    known = [each for each in operands if each is not None]
    if not known or len(known) < len(operands):
        return None
    for operand, each in zip(node.operands, known, strict=False):
        if each.lower != each.upper and operand.shape[-2:] != tensor.shape[-2:]:
            return None
    lower = _element(node, [each.lower for each in known], is_upper=False)
    return _stored(tensor, lower, _element(node, [each.upper for each in known], is_upper=True))


def _element(node: Node, operands: list[float], is_upper: bool) -> float | None:
    """One element of the node's result, from those of its operands."""
    x = operands[0]
    match node.op.name:
        case "triu" if node["diagonal"] == 1:
            return x if is_upper else 0
        case "tril" if node["diagonal"] == 0:
            return 0 if is_upper else x
        case "scale" if node["bias_after_scale"] and _is_plain(node):
            element: float = x * node["scale"] + node["bias"]
            return element
        case name if name in _BINARY:
            return _BINARY[name](x, operands[1])
        case "logical_not":
            return not x
        case "where":
            return operands[1] if x else operands[2]
        case "masked_fill":
            return operands[2] if operands[1] else x
        case _:
            return x if node.op in _REPEATING or node.op is ops.cast else None


def _is_plain(node: Node) -> bool:
    return all(isinstance(node[name], int | float) for name in ("scale", "bias"))


def _stored(tensor: Tensor, lower: object, upper: object) -> _Triangles | None:
    """The two values as the tensor's dtype holds them."""
    if not isinstance(lower, int | float) or not isinstance(upper, int | float):
        return None
    with np.errstate(all="ignore"):
        values = np.array([lower, upper], np.float64).astype(tensor.dtype.numpy)
    return _Triangles(float(values[0]), float(values[1]))


def _of_positions(comparison: Node) -> _Triangles | None:
    """Compares each element's row with its column, as in `positions[:, None] >= positions`."""
    left, right = map(_counted_axis, comparison.operands)
    if {left, right} != {-1, -2}:
        return None
    compare = _COMPARISONS[comparison.op.name]
    below, on, above = (
        compare(*pair[:: 1 if left == -2 else -1]) for pair in ((1, 0), (0, 0), (0, 1))
    )
    return _Triangles(on, above) if below == on else None


def _counted_axis(tensor: Tensor) -> int | None:
    """The axis, of the last two, along which a reshaped `arange` of integers runs."""
    node = tensor.producer
    while node is not None and node.op in (ops.reshape, ops.unsqueeze):
        node = node.operands[0].producer
    if node is None or node.op is not ops.arange or (node["start"], node["step"]) != (0, 1):
        return None
    axes = [axis for axis in (-1, -2)[: tensor.ndim] if tensor.shape[axis] == tensor.numel]
    return axes[0] if axes and tensor.dtype in INDICES else None


def _of_constant(tensor: Tensor) -> _Triangles | None:
    array = constant_array(tensor)
    if array is None or not array.size:
        return None
    array = np.atleast_2d(array)
    first_row = array.reshape(-1, array.shape[-1])[0]
    lower, upper = first_row[0], first_row[-1]
    expected = np.where(np.tri(*array.shape[-2:], dtype=np.bool_), lower, upper)
    return _Triangles(float(lower), float(upper)) if (array == expected).all() else None
