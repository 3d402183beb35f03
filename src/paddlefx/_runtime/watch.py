"""Tells when a weight has changed, so that what was derived from it never goes stale.

Paddle has no one signal for it. In-place ops raise a tensor's version, and some setters move its
memory. Those that do neither are wrapped. A sample of each weight's bytes catches the rest.
"""

import bisect
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import paddle

from paddlefx._runtime.locks import fork_safe_lock
from paddlefx.paddle_dialect.errors import ParameterRetyped
from paddlefx.paddle_dialect.weights import Live

_SAMPLES = 8

_watches: weakref.WeakSet["Watch"] = weakref.WeakSet()
_registry_lock = fork_safe_lock(threading.RLock)


class Watch:
    def __init__(self, weights: Sequence[Live], reload: Callable[[], None]) -> None:
        self._references = [weight.reference for weight in weights]
        self._reload = reload
        self._lock = fork_safe_lock()
        tensors = [weight.tensor for weight in weights]
        self._kinds = list(map(kind_of, tensors))
        self._snapshot = self._latest = _Snapshot(tensors)
        """They differ during a reload, in which another thread may write again."""
        with _registry_lock:
            _wrap_setters()
            _watches.add(self)

    def catch_up(self) -> None:
        """Reload the weights if any has changed since the last call."""
        tensors = [reference() for reference in self._references]
        if self._snapshot.holds(tensors):
            return
        with self._lock:
            if self._snapshot.holds(tensors):
                return
            require_kinds(tensors, self._kinds)
            self._snapshot.is_written = True
            self._latest = _Snapshot(tensors)
            self._reload()
            self._snapshot = self._latest

    def note_write(self, address: int | None) -> None:
        """Note a write to the tensor that starts at `address`; None stands for any tensor."""
        if address is None or self._latest.covers(address):
            self._latest.is_written = True


def kind_of(tensor: Any) -> object:
    return tensor.shape, tensor.dtype, tensor.place.is_cpu_place()


def require_kinds(tensors: Iterable[Any], kinds: list[object]) -> None:
    if list(map(kind_of, tensors)) != kinds:
        raise ParameterRetyped("a parameter has changed its shape, dtype or device")


class _Snapshot:
    def __init__(self, tensors: list[Any]) -> None:
        self.is_written = False
        self._versions = list(map(_version, tensors))
        self._addresses = list(map(_address, tensors))
        lengths = [tensor.size * tensor.element_size() for tensor in tensors]
        self._spans = sorted(zip(self._addresses, lengths, strict=True))
        readable = [
            (address, length)
            for tensor, address, length in zip(tensors, self._addresses, lengths, strict=True)
            if length and tensor.place.is_cpu_place() and tensor.is_contiguous()
        ]
        self._sample = _sampler(readable)
        self._bytes = self._sample()

    def holds(self, tensors: list[Any]) -> bool:
        return (
            not self.is_written
            and list(map(_version, tensors)) == self._versions
            # Only while the addresses are the same is it safe to read from them.
            and list(map(_address, tensors)) == self._addresses
            and self._sample() == self._bytes
        )

    def covers(self, address: int) -> bool:
        index = bisect.bisect_right(self._spans, address, key=lambda span: span[0]) - 1
        return index >= 0 and address < sum(self._spans[index])


_version = paddle.Tensor._inplace_version
_address = paddle.Tensor.data_ptr


def _sampler(spans: Sequence[tuple[int, int]]) -> Callable[[], bytes]:
    """Reads a few words of each span, all in one NumPy call."""
    # Allocations are padded, so the aligned word around any byte of a tensor is readable.
    words = [
        (address + (length - 1) * step // (_SAMPLES - 1)) // 4
        for address, length in spans
        for step in range(_SAMPLES)
    ]
    if not words:
        return bytes
    first, last = min(words), max(words)
    memory = np.ctypeslib.as_array((ctypes.c_uint32 * (last - first + 1)).from_address(4 * first))
    offsets = np.unique(words) - first
    return lambda: memory.take(offsets).tobytes()


def refresh() -> None:
    """Make every compiled function read its weights again on its next call."""
    _note_writes([None])


def _note_writes(addresses: Iterable[int | None]) -> None:
    with _registry_lock:
        watches = list(_watches)
    for address in addresses if watches else ():
        for watch in watches:
            watch.note_write(address)


def _written_by_optimizer(optimizer: Any) -> Iterable[int]:
    for entry in optimizer._parameter_list or ():
        yield from map(_address, entry["params"] if isinstance(entry, dict) else [entry])


def _written_tensor(tensor: Any) -> Iterable[int]:
    if isinstance(tensor, paddle.Tensor) and tensor._is_initialized():
        yield _address(tensor)


def _written_storage(storage: Any) -> Iterable[int]:
    yield storage._ptr()


@functools.cache
def _wrap_setters() -> None:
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
        setattr(owner, name, _noting(getattr(owner, name), written))


def _noting(setter: Callable[..., Any], written: Callable[[Any], Iterable[int]]) -> Any:
    @functools.wraps(setter)
    def wrapper(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return setter(subject, *args, **kwargs)
        finally:
            _note_writes(written(subject))

    vars(wrapper)["_paddlefx_wraps"] = setter  # the tracer sees through it
    return wrapper
