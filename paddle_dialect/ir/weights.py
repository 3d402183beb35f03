"""The parameter table: the arrays that `paddle.parameter` ops name."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.support.errors import PaddlefxError

Array: TypeAlias = NDArray[Any]
Derivation: TypeAlias = Callable[[list[Array]], Array]


@dataclass(frozen=True, eq=False)
class Stored:
    """An array of our own, which changes only when the graph updates it."""

    value: Array

    def array(self) -> Array:
        return self.value


class Live:
    """A Paddle tensor of the user's. It may change at any time, and is not kept alive."""

    def __init__(self, tensor: Any) -> None:
        self.reference = weakref.ref(tensor)

    @property
    def tensor(self) -> Any:
        tensor = self.reference()
        if tensor is None:
            raise PaddlefxError("the model that this graph was traced from no longer exists")
        return tensor

    def array(self) -> Array:
        """The current value, which shares the tensor's memory where it can."""
        tensor = self.tensor.detach()
        if str(tensor.dtype).endswith("bfloat16"):
            copy: Array = tensor.numpy()
            return copy.view(DType.BFLOAT16.numpy)
        if tensor.place.is_cpu_place() and tensor.is_contiguous() and tensor.size:
            return np.from_dlpack(tensor)
        return np.array(tensor.numpy(), order="C")


@dataclass(frozen=True, eq=False)
class Derived:
    """A folded value. It is computed again on each request, so it is never stale."""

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
