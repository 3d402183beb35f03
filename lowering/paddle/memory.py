"""Paddle's tensors on one place, as a memory."""

import functools
import math
import os
from collections.abc import Callable

import paddle
from paddle.base import core

from paddlefx.lowering.backend import Contraction, Device, Memory
from paddlefx.lowering.host import heap
from paddlefx.lowering.paddle import internals
from paddlefx.lowering.paddle.tensors import PaddleTensor, Place, paddle_dtype, to_array, to_tensor
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ir.weights import Array

_STOCK, _STOCK_BYTES = 8, 64 << 10
_LIBRARIES = {"matmul": "cublas", "convolution": "cudnn"}


class TensorMemory(Memory):
    # Paddle's own methods, with no frame of ours around them, since every call goes through these.
    address = staticmethod(paddle.Tensor.data_ptr)
    is_contiguous = staticmethod(paddle.Tensor.is_contiguous)
    contiguous = staticmethod(paddle.Tensor.contiguous)
    release = staticmethod(internals.release)

    def __init__(self, place: Place) -> None:
        self.place = place
        kind, _, index = str(place).removeprefix("Place(").removesuffix(")").partition(":")
        self.device = Device(kind, int(index or 0))

    def stream(self) -> int:
        return internals.current_stream(self.device.index) if self.device.kind == "gpu" else 0

    def allows_tf32(self, contraction: Contraction) -> bool:
        if self.device.kind != "gpu" or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
            return False
        library, flags = _LIBRARIES[contraction], core.globals()
        flag = f"FLAGS_{library}_allow_tf32"
        # Paddle has a flag and an older switch for each library, and either turns TF32 off.
        return bool(flags.get(flag, True) and getattr(core, f"get_{library}_switch")())

    def holds(self, value: object, /) -> bool:
        return isinstance(value, paddle.Tensor)

    def dtype_name(self, value: PaddleTensor, /) -> str:
        return _name_of(value.dtype)

    def allocator(self, dtype: DType) -> Callable[[list[int]], PaddleTensor]:
        """On a CPU, large results come from the same heap as workspaces, so pages are reused."""
        empty, element, place = paddle._C_ops.empty, paddle_dtype(dtype), self.place
        is_on_cpu, itemsize = self.device.kind == "cpu", dtype.itemsize

        def allocate(shape: list[int]) -> PaddleTensor:
            if is_on_cpu and math.prod(shape) * itemsize >= heap.LARGE_BYTES:
                return to_tensor(heap.HEAP.empty(shape, dtype.numpy), place, shared=True)
            tensor = empty(shape, element, place)
            tensor.stop_gradient = True  # which makes the autograd record that other results have
            return tensor

        return allocate

    def static_allocator(self, shape: list[int], dtype: DType) -> Callable[[], PaddleTensor]:
        """Small results are made in batches: running a graph evicts Paddle's code from the cache.

        Not on a GPU, where a tensor belongs to the stream on which it was allocated.
        """
        make = functools.partial(self.allocator(dtype), shape)
        if self.device.kind != "cpu" or math.prod(shape) * dtype.itemsize * _STOCK > _STOCK_BYTES:
            return make
        stock: list[PaddleTensor] = []

        def take() -> PaddleTensor:
            try:
                return stock.pop()
            except IndexError:
                stock.extend([make() for _ in range(_STOCK - 1)])
                return make()

        return take

    def copy(self, value: PaddleTensor, /) -> PaddleTensor:
        return paddle.assign(value)

    def write(self, target: PaddleTensor, value: PaddleTensor, /) -> None:
        write_in_place(target, value)

    def from_array(self, array: Array, /) -> PaddleTensor:
        return to_tensor(array, self.place)

    def to_array(self, value: PaddleTensor, /) -> Array:
        return to_array(value)


_memories: dict[str, TensorMemory] = {}


def memory_on(place: Place) -> TensorMemory:
    return _memories.get(name := str(place)) or _memories.setdefault(name, TensorMemory(place))


def place_of_memory(memory: Memory) -> Place:
    assert isinstance(memory, TensorMemory)
    return memory.place


def write_in_place(tensor: PaddleTensor, value: PaddleTensor) -> None:
    """As an in-place op does: through the tensor's strides, and seen by autograd."""
    # Eager code can have written to a leaf that wants a gradient only under no_grad.
    is_tracked = paddle.is_grad_enabled() and (tensor.stop_gradient or not tensor.is_leaf)
    with paddle.set_grad_enabled(is_tracked):
        if (
            is_tracked
            and not value.stop_gradient
            and tensor.is_contiguous()
            and tensor.is_floating_point()
        ):
            _write_with_gradient(tensor, value)
        elif not tensor.ndim:
            paddle.assign(value, tensor)
        elif tensor.size:
            tensor[...] = value


def _write_with_gradient(tensor: PaddleTensor, value: PaddleTensor) -> None:
    """An index write would give the old elements a gradient of zero, where they should get none.

    Nor can Paddle differentiate that or `assign` twice. So `assign` only cuts the tensor off from
    its history, and the value is added to -0.0, which changes no number.
    """
    blank = paddle.full_like(value, -0.0)
    blank.stop_gradient = False
    paddle._C_ops.add_(paddle.assign(blank, tensor), value)


@functools.cache
def _name_of(dtype: object) -> str:
    return str(dtype).removeprefix("paddle.")
