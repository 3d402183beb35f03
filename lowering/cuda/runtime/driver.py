"""A GPU through the CUDA driver's API. Nothing else of CUDA's need be installed."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from paddlefx.lowering.cuda.binaries import Binary, compile_kernels
from paddlefx.lowering.cuda.launches import KernelSource
from paddlefx.lowering.cuda.runtime.gpu import (
    Allocation,
    CallGraph,
    Copy,
    Gpu,
    KernelCall,
    LoadedKernel,
)
from paddlefx.lowering.cuda.target import OLDEST_CAPABILITY, Card
from paddlefx.paddle_dialect.support.errors import OutOfDeviceMemory, Unavailable

_FORKED = "CUDA cannot be used in a process that was forked after using it: start it with spawn"
_INSTALL = "the cuda back end needs the NVIDIA driver: libcuda was not found"
_UPDATE = "the NVIDIA driver is too old for the installed Triton or cuda-bindings: update it"
_CAUSES = {
    "CUDA_ERROR_NO_DEVICE": "there is no NVIDIA GPU here, or CUDA_VISIBLE_DEVICES hides it",
    "CUDA_ERROR_STUB_LIBRARY": "libcuda is the toolkit's stub: install the NVIDIA driver",
    "CUDA_ERROR_INVALID_DEVICE": "there is no GPU with that number",
    "CUDA_ERROR_NOT_INITIALIZED": _FORKED,
    "CUDA_ERROR_INVALID_IMAGE": _UPDATE,
    "CUDA_ERROR_NO_BINARY_FOR_GPU": _UPDATE,
}


def _call(function: Any, *arguments: object) -> Any:
    try:
        status, *values = function(*arguments)
    except RuntimeError as error:  # the bindings found no libcuda, or no such function in it
        raise Unavailable(_INSTALL if function is cu.cuInit else f"{_UPDATE} ({error})") from error
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfDeviceMemory(f"the GPU has no memory left for {function.__name__}")
    if status != cu.CUresult.CUDA_SUCCESS:
        cause = _CAUSES.get(status.name, "the CUDA driver failed")
        raise Unavailable(f"{cause} ({function.__name__} gave {status.name})")
    return values[0] if len(values) == 1 else values


def _card(device: Any) -> Card:
    attributes = cu.CUdevice_attribute
    major, minor, multiprocessors = (
        _call(cu.cuDeviceGetAttribute, getattr(attributes, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    )
    if 10 * major + minor < OLDEST_CAPABILITY:
        name = _call(cu.cuDeviceGetName, 128, device).partition(b"\0")[0].decode()
        raise Unavailable(
            f"the {name} is too old: its compute capability is {major}.{minor}, and the cuda back "
            f"end needs {OLDEST_CAPABILITY / 10} or later"
        )
    return Card(10 * major + minor, multiprocessors)


class DriverGpu(Gpu):
    def __init__(self, index: int) -> None:
        _call(cu.cuInit, 0)
        device = _call(cu.cuDeviceGet, index)
        self.card = _card(device)
        # Frameworks use the primary context, so their pointers and streams are valid in it.
        self._context = _call(cu.cuDevicePrimaryCtxRetain, device)
        self._process, self._lock = os.getpid(), threading.RLock()
        self._kernels = weakref.WeakValueDictionary[KernelSource, LoadedKernel]()
        with self._current():
            self.stream = int(_call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
            self._turn_ended = _call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self.current_stream = self.stream

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """The caller's own context, which may be another card's, comes back afterwards."""
        if os.getpid() != self._process:
            raise Unavailable(_FORKED)
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    @contextlib.contextmanager
    def turn(self, stream: int) -> Iterator[None]:
        with self._current(), self._lock:
            # The per-thread default stream has one handle for many streams, so always wait.
            _call(cu.cuStreamWaitEvent, stream, self._turn_ended, 0)
            self.current_stream = stream
            try:
                yield
            finally:
                cu.cuEventRecord(self._turn_ended, stream)

    def destroy_with(self, owner: object, destroy: Callable[[], object]) -> None:
        def finalize() -> None:
            with contextlib.suppress(Unavailable), self._current():
                cu.cuCtxSynchronize()  # any stream may still be using it
                destroy()

        weakref.finalize(owner, finalize).atexit = False

    def allocate(self, size: int) -> Allocation:
        try:
            return self._allocate(size)
        except OutOfDeviceMemory:
            gc.collect()  # dead graphs lie in reference cycles, and still hold their weights
        return self._allocate(size)

    def _allocate(self, size: int) -> Allocation:
        with self._current():
            try:
                address = int(_call(cu.cuMemAlloc, min(max(size, 1), 1 << 62)))
            except OutOfDeviceMemory:
                free, total = _call(cu.cuMemGetInfo)
                raise OutOfDeviceMemory(
                    f"the GPU has no memory left: {size / 2**20:,.0f} MB are needed, and "
                    f"{free >> 20:,} of its {total >> 20:,} MB are free"
                ) from None
        allocation = Allocation(address, size)
        self.destroy_with(allocation, functools.partial(cu.cuMemFree, address))
        return allocation

    def load(self, sources: Iterable[KernelSource]) -> Mapping[KernelSource, LoadedKernel]:
        known = {source: self._kernels.get(source) for source in sources}
        kernels = {source: kernel for source, kernel in known.items() if kernel}
        binaries = compile_kernels([source for source in known if source not in kernels], self.card)
        with self._current():
            for source, binary in binaries.items():
                kernels[source] = self._kernels[source] = self._load(source, binary)
        return kernels

    def _load(self, source: KernelSource, binary: Binary) -> LoadedKernel:
        module = _call(cu.cuModuleLoadData, binary.cubin)
        function = _call(cu.cuModuleGetFunction, module, binary.name.encode())
        kernel = LoadedKernel(
            source, binary.parameters, (function, binary.threads, binary.shared_bytes)
        )
        self.destroy_with(kernel, functools.partial(cu.cuModuleUnload, module))
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call(cu.cuFuncSetAttribute, function, limit, binary.shared_bytes)
        return kernel

    def copy(self, target: int, source: int, size: int, direction: Copy) -> None:
        if size:
            function = getattr(cu, f"cuMemcpy{direction.value}Async")
            _call(function, target, source, size, self.current_stream)

    def clear_word(self, address: int) -> None:
        _call(cu.cuMemsetD32Async, address, 0, 1, self.current_stream)

    def launch(self, call: KernelCall) -> None:
        (function, threads, shared), pointers = call.kernel.handle, _pointers(call)
        geometry = call.programs, 1, 1, threads, 1, 1, shared
        _call(cu.cuLaunchKernel, function, *geometry, self.current_stream, pointers.ctypes.data, 0)

    def record(self, calls: Sequence[KernelCall], after: Sequence[Sequence[int]]) -> CallGraph:
        return _CudaGraph(self, calls, after)

    def wait(self) -> None:
        _call(cu.cuStreamSynchronize, self.current_stream)

    def seconds(self, enqueue: Callable[[], object]) -> float:
        start, end = (_call(cu.cuEventCreate, 0) for _ in range(2))
        try:
            _call(cu.cuEventRecord, start, self.current_stream)
            enqueue()
            _call(cu.cuEventRecord, end, self.current_stream)
            self.wait()
            return float(_call(cu.cuEventElapsedTime, start, end)) / 1e3
        finally:
            cu.cuEventDestroy(start)
            cu.cuEventDestroy(end)


def _pointers(call: KernelCall) -> Any:
    """The driver takes the address of each argument."""
    first = call.words.ctypes.data
    return np.arange(first, first + call.words.nbytes, call.words.itemsize, dtype=np.int64)


class _CudaGraph(CallGraph):
    """Built node by node. A capture would be a chain, and would restrict other threads."""

    def __init__(
        self, gpu: DriverGpu, calls: Sequence[KernelCall], after: Sequence[Sequence[int]]
    ) -> None:
        self._gpu, self._calls = gpu, calls
        self._pointers = list(map(_pointers, calls))
        self._parameters = list(map(_node_parameters, calls, self._pointers))
        self._nodes: list[Any] = []
        graph = _call(cu.cuGraphCreate, 0)
        gpu.destroy_with(self, functools.partial(cu.cuGraphDestroy, graph))
        for parameters, positions in zip(self._parameters, after, strict=True):
            earlier = [self._nodes[position] for position in positions]
            node = _call(cu.cuGraphAddKernelNode, graph, earlier or None, len(earlier), parameters)
            self._nodes.append(node)
        self._executable = _call(cu.cuGraphInstantiate, graph, 0)
        gpu.destroy_with(self, functools.partial(cu.cuGraphExecDestroy, self._executable))

    def launch(self, changed: Iterable[int]) -> None:
        for position in changed:
            node, parameters = self._nodes[position], self._parameters[position]
            _call(cu.cuGraphExecKernelNodeSetParams, self._executable, node, parameters)
        _call(cu.cuGraphLaunch, self._executable, self._gpu.current_stream)


def _node_parameters(call: KernelCall, pointers: Any) -> Any:
    node = cu.CUDA_KERNEL_NODE_PARAMS()
    node.func, node.blockDimX, node.sharedMemBytes = call.kernel.handle
    node.gridDimX = call.programs
    node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
    node.kernelParams = pointers.ctypes.data
    return node
