"""The ops that bring values into a graph, and the one that carries any other Paddle kernel."""

from typing import Any

import numpy as np

from paddlefx.paddle_dialect.ir.definition import effectful, primitive
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.support.errors import require

PLACE = "<place>"
"""Among a kernel's arguments, the device that the graph runs on."""

WITH_LOD = "lod."
"""Before a generic op's kernel: the last argument holds the sequence offsets of the first."""


@primitive
def parameter(name: str, *, like: Tensor) -> Tensor:
    """The array that the table beside the module holds under `name`."""
    require(like.is_static, "the shape must be static")
    return like


@primitive
def constant(values: tuple[bool | int | float, ...], *, like: Tensor) -> Tensor:
    """A small tensor, written out in row-major order."""
    require(like.is_static, "the shape must be static")
    require(len(values) == like.numel, f"{len(values)} values do not fill {like}")
    require(not like.dtype.is_complex, "a complex tensor must be a parameter")
    if not like.dtype.is_float:
        limits = None if like.dtype is DType.BOOL else np.iinfo(like.dtype.numpy)
        low, high = (limits.min, limits.max) if limits else (0, 1)
        for value in values:
            require(isinstance(value, int) and low <= value <= high, f"{value} is not {like.dtype}")
    return like


@effectful(lambda arguments: arguments["effects"])
@primitive
def generic(
    kernel: str, arguments: tuple[Any, ...], effects: bool = False, *, like: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    """`paddle._C_ops.<kernel>(*arguments)`. The results are the tensors that it returns."""
    return like


def constant_of(array: Array) -> Tensor:
    """A constant that holds `array`."""
    dtype = DType.of_numpy(array.dtype)
    values = [_shortest(x) for x in array.flat] if dtype.is_float else array.ravel().tolist()
    return constant(tuple(values), like=Tensor(array.shape, dtype))


def constant_array(tensor: Tensor) -> Array | None:
    """The value of a tensor that `constant` made."""
    if tensor.producer is None or tensor.producer.op is not constant:
        return None
    with np.errstate(over="ignore"):
        array = np.array(tensor.producer["values"], tensor.dtype.numpy)
    return array.reshape(tensor.static_shape)


def _shortest(element: np.floating[Any]) -> float:
    """0.1 rather than 0.10000000149011612, where both give the same element."""
    short = float(str(element))
    return short if type(element)(short) == element else float(element)
