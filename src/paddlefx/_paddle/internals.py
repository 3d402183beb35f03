"""The private parts of Paddle that the adapter calls, and the setters that it wraps.

`tensor_words` reads its C++ objects, and `lowering.paddle.autograd` wraps its autograd engine.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import paddle

Listener: TypeAlias = Callable[[Iterable[int]], None]
"""Is told the addresses of the tensors that were written to."""

is_grad_enabled = paddle.base.core._has_grad
version_of = paddle.Tensor._inplace_version
address_of = paddle.Tensor.data_ptr


def _written_by_optimizer(optimizer: Any) -> Iterable[int]:
    for entry in optimizer._parameter_list or ():
        yield from map(address_of, entry["params"] if isinstance(entry, dict) else [entry])


def _written_tensor(tensor: Any) -> Iterable[int]:
    if isinstance(tensor, paddle.Tensor) and tensor._is_initialized():
        yield address_of(tensor)


def _written_storage(storage: Any) -> Iterable[int]:
    yield storage._ptr()


@functools.cache
def wrap_setters(listener: Listener) -> None:
    """Wrap what writes to a tensor and leaves its version and its address as they were."""
    optimizers = paddle.optimizer
    for owner, name, written in (
        (paddle.Tensor, "copy_", _written_tensor),
        (paddle._C_ops, "assign_value_", _written_tensor),
        (paddle.base.core.DenseTensor, "set", _written_storage),
        (paddle.base.core.DenseTensor, "_copy_from", _written_storage),
        (paddle.Tensor, "set_value", _written_tensor),
        (optimizers.Optimizer, "minimize", _written_by_optimizer),
        (optimizers.Optimizer, "step", _written_by_optimizer),
        (optimizers.Adam, "step", _written_by_optimizer),
        (optimizers.AdamW, "step", _written_by_optimizer),
        (optimizers.LBFGS, "step", _written_by_optimizer),
    ):
        setattr(owner, name, _noting(getattr(owner, name), written, listener))


def _noting(
    setter: Callable[..., Any], written: Callable[[Any], Iterable[int]], listener: Listener
) -> Any:
    @functools.wraps(setter)
    def wrapper(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return setter(subject, *args, **kwargs)
        finally:
            listener(written(subject))

    vars(wrapper)["_paddlefx_wraps"] = setter  # the tracer sees through it
    return wrapper
