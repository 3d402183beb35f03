"""What the runtime needs of a GPU. The driver provides it, and so does Triton's interpreter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from paddlefx.lowering.cuda.launches import KernelSource
from paddlefx.lowering.cuda.target import Card


class Copy(Enum):
    TO_DEVICE = "HtoD"
    TO_HOST = "DtoH"
    ON_DEVICE = "DtoD"


@dataclass(frozen=True, eq=False)
class Allocation:
    """Device memory, which is freed once this is dropped and the GPU has finished with it."""

    address: int
    size: int


@dataclass(frozen=True, eq=False)
class LoadedKernel:
    source: KernelSource
    parameters: int
    handle: Any


class KernelCall:
    """A kernel with its arguments, a word each. A 32-bit parameter reads its word's low half."""

    def __init__(self, kernel: LoadedKernel, programs: int, arguments: Sequence[int]) -> None:
        self.kernel, self.programs = kernel, programs
        self.words: NDArray[np.int64] = np.zeros(kernel.parameters, np.int64)
        self.words[: len(arguments)] = arguments


class CallGraph(Protocol):
    def launch(self, changed: Iterable[int]) -> None:
        """Run all the calls. Those at the positions `changed` have new words since last time."""


class Gpu(Protocol):
    """Copies, launches and waits happen inside `turn`, and go to its stream."""

    card: Card
    stream: int
    """Our own, for callers that have none."""

    def turn(self, stream: int) -> AbstractContextManager[object]:
        """Exclusive use of the GPU. Its work comes after that of earlier turns, on any stream."""

    def allocate(self, size: int) -> Allocation: ...

    def load(self, sources: Iterable[KernelSource]) -> Mapping[KernelSource, LoadedKernel]: ...

    def copy(self, target: int, source: int, size: int, direction: Copy) -> None: ...

    def clear_word(self, address: int) -> None: ...

    def launch(self, call: KernelCall) -> None: ...

    def record(self, calls: Sequence[KernelCall], after: Sequence[Sequence[int]]) -> CallGraph:
        """Each call waits only for those at the positions in its entry of `after`."""

    def wait(self) -> None:
        """Until this turn's work so far is done."""

    def seconds(self, enqueue: Callable[[], object]) -> float:
        """How long the GPU takes for the work that a function gives it."""
