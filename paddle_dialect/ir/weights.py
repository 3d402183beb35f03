"""The parameter table: the arrays that `paddle.parameter` ops name."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.support.errors import PaddlefxError
from paddlefx.paddle_dialect.support.weak import WeakSet

Array: TypeAlias = NDArray[Any]
Derivation: TypeAlias = Callable[[list[Array]], Array]


@dataclass(frozen=True, eq=False)
class Stored:
    """An array of our own, which never changes."""

    value: Array

    def array(self) -> Array:
        return self.value


class Monitor(Protocol):
    """Knows whether a tensor still holds what was copied from it."""

    generation: int
    """Rises whenever the copies made so far are found to be stale."""

    def snapshot(self) -> Array:
        """A copy of the tensor, which is watched from now on."""


class Dependent(Protocol):
    def release(self) -> None:
        """Let go of all that came from a tensor, which has died. It must take no lock."""


class Live:
    """A Paddle tensor of the user's. It may change at any time, and is not kept alive."""

    _known: ClassVar[weakref.WeakValueDictionary[int, Live]] = weakref.WeakValueDictionary()

    def __init__(self, tensor: Any) -> None:
        self.monitor: Monitor | None = None
        self.dependents: WeakSet[Dependent] = WeakSet()
        self.reference = weakref.ref(tensor, functools.partial(_release, self.dependents))

    @classmethod
    def of(cls, tensor: Any) -> Live:
        """The same object for all graphs, so that they share what they derive from it."""
        live = cls._known.get(id(tensor))
        if live is None or live.reference() is not tensor:
            live = cls._known[id(tensor)] = cls(tensor)
        return live

    @property
    def tensor(self) -> Any:
        tensor = self.reference()
        if tensor is None:
            raise PaddlefxError("the model that this graph was traced from no longer exists")
        return tensor

    def view(self) -> Array | None:
        """The tensor's own memory, if it can be read in place. That needs no watching."""
        return _view_of(self.tensor)

    def array(self) -> Array:
        """The current value, for making something that outlasts the call."""
        return array_of(self.tensor) if self.monitor is None else self.monitor.snapshot()


def _release(dependents: Iterable[Dependent], _: object) -> None:
    for dependent in dependents:
        dependent.release()


def array_of(tensor: Any) -> Array:
    """A Paddle tensor's value, in row-major order. It shares the tensor's memory where it can."""
    if (view := _view_of(tensor)) is not None:
        return view
    copy: Array = np.asarray(tensor.numpy(), order="C")
    return copy.view(DType.BFLOAT16.numpy) if _is_bfloat16(tensor) else copy


def _view_of(tensor: Any) -> Array | None:
    if not tensor.place.is_cpu_place() or not tensor.is_contiguous() or 0 in tensor.shape:
        return None
    if _is_bfloat16(tensor):
        return np.asarray(_Bits(tensor)).view(DType.BFLOAT16.numpy)
    return np.from_dlpack(tensor.detach())


class _Bits:
    """A bfloat16 tensor as integers, since NumPy takes no such type by DLPack."""

    def __init__(self, tensor: Any) -> None:
        self._alias = tensor.detach()
        data, shape = (tensor.data_ptr(), False), tuple(tensor.shape)
        self.__array_interface__ = {"data": data, "shape": shape, "typestr": "=u2", "version": 3}


def _is_bfloat16(tensor: Any) -> bool:
    return str(tensor.dtype).endswith("bfloat16")


@dataclass(frozen=True)
class Derived:
    """A folded value, computed on each request. Two are equal if their values always are."""

    derive: Derivation
    sources: tuple[Weight, ...]

    def array(self) -> Array:
        return self.derive([source.array() for source in self.sources])


Weight: TypeAlias = Stored | Live | Derived


def live_sources(weights: Iterable[Weight]) -> list[Live]:
    """The user's tensors on which these weights depend."""
    seen: dict[Weight, None] = {}
    pending = list(weights)
    while pending:
        weight = pending.pop()
        if weight not in seen:
            seen[weight] = None
            pending += weight.sources if isinstance(weight, Derived) else ()
    return [weight for weight in seen if isinstance(weight, Live)]


class Weights:
    """Weights by name. A parameter of a hand-written file may have none."""

    def __init__(self, entries: Iterable[tuple[str, Weight]] = ()) -> None:
        self._entries = dict(entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, name: str) -> Weight:
        if name not in self._entries:
            raise PaddlefxError(f"the parameter {name!r} has no value: its weights are missing")
        return self._entries[name]

    def __setitem__(self, name: str, weight: Weight) -> None:
        self._entries[name] = weight

    def array(self, name: str) -> Array:
        """The current value, C-contiguous. It must not be written to."""
        return np.asarray(self[name].array(), order="C")

    def add(self, name: str, weight: Weight, avoid: Container[str] = ()) -> str:
        """Enter a weight under `name`, numbered if that is taken, and return the name used."""
        unique, number = name, len(self._entries)
        while unique in self._entries or unique in avoid:
            unique, number = f"{name}.{number}", number + 1
        self._entries[unique] = weight
        return unique

    def keep_only(self, names: Container[str]) -> None:
        self._entries = {name: weight for name, weight in self._entries.items() if name in names}

    def copy(self) -> Weights:
        return Weights(self._entries.items())
