"""Fresh tensors for results.

Large ones lie in the native heap, where they share pages with workspaces and with the dead.
Small ones are made several at a time: after a graph has run, Paddle's code for it is out of cache.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from paddlefx.lowering.cpu.runtime.heap import HEAP
from paddlefx.paddle_dialect import DType, Size, Tensor

_LARGE_BYTES = 512 << 10
_STOCK, _STOCK_BYTES = 8, 64 << 10

_CPU = paddle.CPUPlace()


def may_be_large(like: Tensor | Size) -> bool:
    if not isinstance(like, Tensor):
        return False
    return not isinstance(like.numel, int) or like.numel * like.dtype.itemsize >= _LARGE_BYTES


def allocator(shape: list[int], dtype: DType) -> Callable[[], Any]:
    """For a result whose shape is the same in every call."""
    make = functools.partial(allocate, shape, dtype, getattr(paddle, str(dtype)))
    if math.prod(shape) * dtype.itemsize * _STOCK > _STOCK_BYTES:
        return make
    stock: list[Any] = []

    def take() -> Any:
        try:
            return stock.pop()
        except IndexError:
            stock.extend([make() for _ in range(_STOCK - 1)])
            return make()

    return take


def allocate(shape: list[int], dtype: DType, paddle_dtype: Any) -> Any:
    if math.prod(shape) * dtype.itemsize < _LARGE_BYTES:
        return paddle._C_ops.empty(shape, paddle_dtype, _CPU)
    # Paddle spells bfloat16 as NumPy's uint16.
    array = HEAP.empty(shape, np.uint16 if dtype is DType.BFLOAT16 else dtype.numpy)
    return paddle.base.core.eager.Tensor(value=array, place=_CPU, zero_copy=True)
