"""Fresh tensors for results.

The C library hands a large block back to the system when it is freed, and touching its pages
again costs more than most kernels. So large results get their memory from those that have died.
Small ones are made several at a time: after a graph has run, Paddle's code for it is out of cache.
"""

import functools
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from paddlefx.lowering.native.machine.memory import Block
from paddlefx.paddle_dialect import DType

LARGE_BYTES = 512 << 10
_MOST_IDLE_BYTES = 256 << 20
_STOCK, _STOCK_BYTES = 8, 64 << 10

_CPU = paddle.CPUPlace()
_lock = threading.Lock()
_idle: list[Block] = []
_lent: dict[int, tuple[weakref.ref[Any], Block]] = {}
"""By the id of the weak reference to the array that has the block."""

_lent_bytes = 0
_returned: deque[weakref.ref[Any]] = deque()
"""A tensor may die on any thread and at any moment, even while that thread holds the lock."""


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
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE_BYTES:
        return paddle._C_ops.empty(shape, paddle_dtype, _CPU)
    block = _take(size)
    # Paddle spells bfloat16 as NumPy's uint16.
    element = np.uint16 if dtype is DType.BFLOAT16 else dtype.numpy
    array = np.ndarray(shape, element, block.bytes.data)
    _lend(block, array)
    return paddle.base.core.eager.Tensor(value=array, place=_CPU, zero_copy=True)


def _take(size: int) -> Block:
    with _lock:
        _collect()
        fitting = [block for block in _idle if size <= block.size <= 2 * size + (2 << 20)]
        if fitting:
            _idle.remove(best := min(reversed(fitting), key=lambda block: block.size))
            return best
        # Giving up as much as is taken keeps the peak where it would be without a pool.
        _shrink_to(sum(block.size for block in _idle) - size)
    return Block(size)


def _lend(block: Block, array: Any) -> None:
    """Paddle frees the array in a C++ destructor. If Python code runs there on a daemon thread
    while the interpreter exits, the process aborts. So it does only where the pool may overflow.
    """
    global _lent_bytes
    with _lock:
        _lent_bytes += block.size
        may_overflow = _lent_bytes + sum(idle.size for idle in _idle) > _MOST_IDLE_BYTES
        reference = weakref.ref(array, _give_back if may_overflow else _returned.append)
        _lent[id(reference)] = reference, block


def _give_back(reference: weakref.ref[Any]) -> None:
    _returned.append(reference)
    if _lock.acquire(blocking=False):
        try:
            _collect()
        finally:
            _lock.release()


def _collect() -> None:
    global _lent_bytes
    while _returned:
        _, block = _lent.pop(id(_returned.popleft()))
        _lent_bytes -= block.size
        _idle.append(block)
    _shrink_to(_MOST_IDLE_BYTES)


def _shrink_to(limit: int) -> None:
    total = sum(block.size for block in _idle)
    while _idle and total > limit:
        total -= _idle.pop(0).size


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
