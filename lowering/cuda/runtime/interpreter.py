"""A GPU that is Triton's interpreter, on host memory. It is slow, and is for tests."""

from __future__ import annotations

import ctypes
import functools
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton.language as tl

from paddlefx.lowering.cuda.binaries import TRITON_LOCK
from paddlefx.lowering.cuda.definitions import define
from paddlefx.lowering.cuda.launches import KernelSource
from paddlefx.lowering.cuda.runtime import emulation
from paddlefx.lowering.cuda.runtime.gpu import (
    Allocation,
    CallGraph,
    Copy,
    Gpu,
    KernelCall,
    LoadedKernel,
)
from paddlefx.lowering.cuda.target import Card
from paddlefx.paddle_dialect.support.locks import fork_safe_lock


class InterpretedGpu(Gpu):
    # Its time goes by the number of blocks, so it asks for few and large ones.
    card = Card(capability=90, multiprocessors=1, largest_block=1 << 15)
    stream = 1

    def __init__(self) -> None:
        self._lock = fork_safe_lock()

    def turn(self, stream: int) -> AbstractContextManager[object]:
        return self._lock

    def allocate(self, size: int) -> Allocation:
        memory = np.empty(size, np.uint8)
        allocation = Allocation(memory.ctypes.data, size)
        weakref.finalize(allocation, id, memory)  # which holds the memory until then
        return allocation

    def load(self, sources: Iterable[KernelSource]) -> Mapping[KernelSource, LoadedKernel]:
        return {source: LoadedKernel(source, len(source.types), None) for source in sources}

    def copy(self, target: int, source: int, size: int, direction: Copy) -> None:
        ctypes.memmove(target, source, size)

    def clear_word(self, address: int) -> None:
        ctypes.memset(address, 0, 4)

    def launch(self, call: KernelCall) -> None:
        interpret(call.kernel.source, call.programs, call.words.tolist())

    def record(self, calls: Sequence[KernelCall], after: Sequence[Sequence[int]]) -> CallGraph:
        return _InOrder(self, calls)

    def wait(self) -> None:
        pass

    def seconds(self, enqueue: Callable[[], object]) -> float:
        start = time.perf_counter()
        enqueue()
        return time.perf_counter() - start


@dataclass(frozen=True)
class _InOrder(CallGraph):
    gpu: Gpu
    calls: Sequence[KernelCall]

    def launch(self, changed: Iterable[int]) -> None:
        for call in self.calls:
            self.gpu.launch(call)


def interpret(source: KernelSource, programs: int, words: Sequence[int]) -> None:
    arguments = list(map(_argument, source.types, words))
    with TRITON_LOCK, emulation.like_a_card():
        _defined(source)[programs,](*arguments)


@functools.lru_cache(maxsize=1024)
def _defined(source: KernelSource) -> Any:
    return define(source, **emulation.NAMES)


def _argument(type: str, word: int) -> Any:
    element = "uint64" if type.startswith("*") else f"int{type[1:]}"
    return emulation.tensor_of(np.array([word]).astype(element), tl.str_to_ty(type, None), True)
