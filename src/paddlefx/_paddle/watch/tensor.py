"""The monitor of one tensor, which all graphs that use the tensor share."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from paddlefx._paddle.watch.device import DeviceSeal
from paddlefx._paddle.watch.host import HostSeal
from paddlefx.lowering.store import on_refresh
from paddlefx.paddle_dialect.ir.weights import Array, Live, array_of
from paddlefx.paddle_dialect.support.locks import fork_safe_lock
from paddlefx.paddle_dialect.support.weak import WeakSet

LOCK = fork_safe_lock(threading.RLock)
"""Held to change any monitor."""

_monitors: WeakSet[TensorMonitor] = WeakSet()


class Seal(Protocol):
    """A record of what a tensor held when it was first copied."""

    device: str
    obstacle: str | None
    """Why it takes a checksum of many pages."""

    def copy(self) -> tuple[Array, bool]:
        """A copy of the tensor, and whether it equals the first."""

    @classmethod
    def joint_test(cls, seals: Sequence[Self]) -> Callable[[], bool]:
        """For seals on one device. If it passes, none of their tensors has changed."""

    def renew(self) -> bool:
        """Make the test pass again if the contents have not changed, and return whether it will."""

    def lift(self) -> None:
        """Stop watching the memory, so that another seal may."""


class Subscriber(Protocol):
    def invalidate(self) -> None:
        """A monitor's layout or seal is about to change."""


class Layout(NamedTuple):
    """Where a tensor's elements lie and how they are read. No two devices share an address."""

    address: int | None
    dtype: Any
    shape: list[int]
    strides: list[int] | None
    """None if it is contiguous."""


def layout_of(tensor: Any) -> Layout:
    strides = None if tensor.is_contiguous() else tensor.strides
    return Layout(tensor.data_ptr(), tensor.dtype, tensor.shape, strides)


class TensorMonitor:
    def __init__(self, weight: Live) -> None:
        self.generation = 0
        self.layout = layout_of(weight.tensor)
        self.seal: Seal | None = None
        """None while there is no copy of this generation."""

        self.subscribers: WeakSet[Subscriber] = WeakSet()
        self._weight = weakref.proxy(weight)

    @classmethod
    def of(cls, weight: Live) -> TensorMonitor:
        if not isinstance(weight.monitor, TensorMonitor):
            weight.monitor = monitor = cls(weight)
            weight.dependents.add(monitor)
            _monitors.add(monitor)
        return weight.monitor

    def snapshot(self) -> Array:
        tensor = self._weight.tensor
        if 0 in tensor.shape:
            return array_of(tensor)
        with LOCK:
            self._follow(tensor)
            seal = self.seal or self._new_seal()
            copy, is_same = seal.copy()
            if not is_same:
                self.release()
            elif self.seal is None:
                self.invalidate()
                self.seal = seal
            return copy

    def verify(self) -> None:
        """Start a new generation if the tensor has changed."""
        self._follow(self._weight.tensor)
        if (seal := self.seal) is not None and not seal.joint_test([seal])():
            self.invalidate()
            if not seal.renew():
                self.release()

    def release(self) -> None:
        """Declare all copies stale."""
        self.invalidate()
        self.generation += 1
        seal, self.seal = self.seal, None
        if seal is not None:
            seal.lift()

    def _follow(self, tensor: Any) -> None:
        if (layout := layout_of(tensor)) != self.layout:
            self.release()
            self.layout = layout

    def _new_seal(self) -> Seal:
        memory = self._weight.view()
        return DeviceSeal(self._weight.tensor) if memory is None else HostSeal(memory)

    def invalidate(self) -> None:
        for subscriber in self.subscribers:
            subscriber.invalidate()


def _release_all() -> None:
    with LOCK:
        for monitor in _monitors:
            monitor.release()


def _invalidate_all() -> None:
    """A forked child has lost the protection of its pages, and must test each seal afresh."""
    for monitor in _monitors:
        monitor.invalidate()


on_refresh(_release_all)
os.register_at_fork(after_in_child=_invalidate_all)
