"""A libcuda for the real cuda-bindings to load, which checks what it is asked and in which order.

It is as unhelpful as CUDA may be: a stream does nothing until something waits for it, and a graph
runs its nodes in the least expected order that its edges allow. Kernels run in the interpreter.
Install it in a process of its own, since the bindings load the library only once.
"""

import ctypes
import functools
import itertools
import subprocess
import threading
import traceback
from collections import Counter, deque
from ctypes import POINTER, c_char_p, c_float, c_int, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field

import numpy as np

from paddlefx.lowering.cuda.runtime import driver
from paddlefx.lowering.cuda.runtime.interpreter import interpret
from paddlefx.lowering.cuda.target import Card
from paddlefx.paddle_dialect.support.collector import collector_paused

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_DEVICE = 1, 2, 100, 101
LEGACY_STREAM = 1
CONTEXT = 0xC0

_SHIM = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
  *found = resolve(name);
  return *found ? 0 : 500;
}
"""


def build_library(folder):
    library = folder / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run(command, input=_SHIM, text=True, check=True)
    return library


class NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", c_uint64),
        ("geometry", c_uint * 7),  # the grid, the block, and shared memory
        ("arguments", c_uint64),
        ("extra", c_uint64),
    )


@dataclass
class Function:
    source: object
    binary: object
    shared_limit: int = 48 << 10


@dataclass
class Stream:
    queue: deque = field(default_factory=deque)
    queued: int = 0

    def add(self, work):
        self.queue.append(work)
        self.queued += 1

    @collector_paused()  # a finalizer would wait for the streams in the middle of a kernel
    def run(self, until=None):
        while self.queue and (until is None or self.queued - len(self.queue) < until):
            self.queue.popleft()()


WORD, OUT, INT_OUT = c_uint64, POINTER(c_uint64), POINTER(c_int)
_ENTRY_POINTS = {}


def entry(*types, needs_context=True):
    def register(method):
        _ENTRY_POINTS[method.__name__] = types, needs_context
        return method

    return register


class StandInDriver:
    def __init__(self, library, capability=90, memory=1 << 30, cards=1, lacks=None):
        self.card, self.memory, self.cards = Card(capability, 4), memory, cards
        self.calls, self.violations, self.pointers_seen = Counter(), [], set()
        self.blocks, self.objects, self.compiled = {}, {LEGACY_STREAM: Stream()}, {}
        self._handles, self._contexts = itertools.count(0x1000, 0x10), threading.local()
        self._lock = threading.RLock()
        self._callbacks = {
            name.encode(): ctypes.CFUNCTYPE(c_int, *types)(self._checked(name, needs_context))
            for name, (types, needs_context) in _ENTRY_POINTS.items()
            if name != lacks
        }
        self._resolve = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self._callbacks.get(name), c_void_p).value
        )
        shim = ctypes.CDLL(str(library))
        self._callbacks[b"cuGetProcAddress"] = shim.cuGetProcAddress_v2
        c_void_p.in_dll(shim, "resolve").value = ctypes.cast(self._resolve, c_void_p).value
        driver.compile_kernels = functools.partial(self._compile, driver.compile_kernels)

    def _compile(self, compile_kernels, sources, card):
        assert card == self.card
        binaries = compile_kernels(sources, card)
        self.compiled |= {binary.cubin: (source, binary) for source, binary in binaries.items()}
        return binaries

    def _checked(self, name, needs_context):
        def call(*arguments):
            with self._lock:
                self.calls[name] += 1
                try:
                    assert name == "cuInit" or self.calls["cuInit"], "the driver is not initialised"
                    assert not needs_context or self.context_stack == [CONTEXT], "no context"
                    return getattr(self, name)(*arguments) or 0
                except Exception:
                    self.violations.append(traceback.format_exc())
                    return INVALID_VALUE

        return call

    @property
    def context_stack(self):
        return sorted(set(self._stack))

    @property
    def _stack(self):
        return vars(self._contexts).setdefault("stack", [])

    def new(self, thing, out=None):
        handle = next(self._handles)
        self.objects[handle] = thing
        if out:
            out[0] = handle
        return None if out else handle

    def stream(self, handle):
        return self.objects[handle or LEGACY_STREAM]

    def allocate(self, size):
        block = np.full(size + 256, 0xFF, np.uint8)
        address = -(-block.ctypes.data // 256) * 256
        self.blocks[address] = size, block
        return address

    def require_device(self, address, size=0):
        spans = ((start, start + length) for start, (length, _) in self.blocks.items())
        assert any(start <= address <= end - size for start, end in spans), "not device memory"

    # The device

    @entry(c_uint, needs_context=False)
    def cuInit(self, flags):
        return 0 if self.cards else NO_DEVICE

    @entry(INT_OUT, c_int, needs_context=False)
    def cuDeviceGet(self, out, index):
        out[0] = index
        return 0 if index < self.cards else INVALID_DEVICE

    @entry(INT_OUT, c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, out, attribute, device):
        major, minor = divmod(self.card.capability, 10)
        out[0] = {16: self.card.multiprocessors, 75: major, 76: minor}[attribute]

    @entry(WORD, c_int, c_int, needs_context=False)
    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, b"Stand-in\0", 9)

    @entry(OUT, c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, out, device):
        out[0] = CONTEXT

    @entry(WORD, needs_context=False)
    def cuCtxPushCurrent(self, context):
        self._stack.append(context)

    @entry(OUT)
    def cuCtxPopCurrent(self, out):
        out[0] = self._stack.pop()

    @entry()
    def cuCtxSynchronize(self):
        for stream in [each for each in self.objects.values() if isinstance(each, Stream)]:
            stream.run()

    # Streams and events

    @entry(OUT, c_uint)
    def cuStreamCreate(self, out, flags):
        self.new(Stream(), out)

    @entry(WORD)
    def cuStreamSynchronize(self, stream):
        self.stream(stream).run()

    @entry(OUT, c_uint)
    def cuEventCreate(self, out, flags):
        self.new([lambda: None], out)

    @entry(WORD, WORD)
    def cuEventRecord(self, event, handle):
        stream = self.stream(handle)
        self.objects[event][0] = functools.partial(stream.run, stream.queued)

    @entry(WORD, WORD, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        self.stream(stream).add(self.objects[event][0])

    @entry(POINTER(c_float), WORD, WORD)
    def cuEventElapsedTime(self, out, start, end):
        out[0] = 0.25

    def _destroy(self, handle):
        del self.objects[handle]

    @entry(WORD)
    def cuEventDestroy(self, event):
        self._destroy(event)

    # Memory

    @property
    def free_bytes(self):
        return self.memory - sum(size for size, _ in self.blocks.values())

    @entry(OUT, WORD)
    def cuMemAlloc(self, out, size):
        assert size > 0
        if size > self.free_bytes:
            return OUT_OF_MEMORY
        out[0] = self.allocate(size)

    @entry(WORD)
    def cuMemFree(self, address):
        del self.blocks[address]

    @entry(OUT, OUT)
    def cuMemGetInfo(self, free, total):
        free[0], total[0] = self.free_bytes, self.memory

    def _copy(self, target, source, size, stream, on_device):
        def copy():
            for address in on_device:
                self.require_device(address, size)
            ctypes.memmove(target, source, size)

        self.stream(stream).add(copy)

    @entry(WORD, WORD, WORD, WORD)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, [target])

    @entry(WORD, WORD, WORD, WORD)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, [source])

    @entry(WORD, WORD, WORD, WORD)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, [target, source])

    @entry(WORD, c_uint, WORD, WORD)
    def cuMemsetD32Async(self, target, value, count, stream):
        self.require_device(target, 4 * count)
        self.stream(stream).add(lambda: ctypes.memset(target, value, 4 * count))

    # Kernels

    @entry(OUT, WORD)
    def cuModuleLoadData(self, out, image):
        cubins = (cubin for cubin in self.compiled if _starts_with(image, cubin))
        self.new(Function(*self.compiled[next(cubins)]), out)

    @entry(OUT, WORD, c_char_p)
    def cuModuleGetFunction(self, out, module, name):
        assert b"\0.text." + name + b"\0" in self.objects[module].binary.cubin
        out[0] = module

    @entry(WORD)
    def cuModuleUnload(self, module):
        self._destroy(module)

    @entry(WORD, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and value <= self.card.shared_bytes
        self.objects[function].shared_limit = value

    def _kernel(self, handle, geometry, arguments, extra):
        """The arguments are read now, as the driver reads them."""
        function, (programs, *rest, shared) = self.objects[handle], geometry
        source, binary = function.source, function.binary
        assert 0 < programs < 2**31 and rest == [1, 1, 32 * source.warps, 1, 1] and not extra
        assert binary.shared_bytes == shared <= function.shared_limit
        assert binary.parameters == len(source.types) + 2
        types = [*source.types, "*scratch", "*scratch"]
        places = (c_uint64 * len(types)).from_address(arguments)
        *words, first, second = [
            (ctypes.c_int32 if type == "i32" else ctypes.c_int64).from_address(place).value
            for type, place in zip(types, places, strict=True)
        ]
        assert first == second == 0

        def run():
            assert handle in self.objects, "the module was unloaded"
            for type, word in zip(source.types, words, strict=True):
                if type.startswith("*"):
                    assert word % 16 == 0, "the kernel was promised aligned pointers"
                    self.require_device(word)
            self.pointers_seen.update(words)
            interpret(source, programs, words)

        return run

    @entry(WORD, *[c_uint] * 7, WORD, WORD, WORD)
    def cuLaunchKernel(self, function, *rest):
        *geometry, stream, arguments, extra = rest
        self.stream(stream).add(self._kernel(function, geometry, arguments, extra))

    # Graphs

    def _node(self, parameters):
        node = parameters[0]
        return self._kernel(node.function, node.geometry, node.arguments, node.extra)

    @entry(OUT, c_uint)
    def cuGraphCreate(self, out, flags):
        self.new({}, out)

    @entry(OUT, WORD, OUT, WORD, POINTER(NodeParameters))
    def cuGraphAddKernelNode(self, out, graph, earlier, count, parameters):
        nodes, after = self.objects[graph], set(earlier[:count] if count else ())
        assert len(after) == count and after <= nodes.keys()
        out[0] = node = next(self._handles)
        nodes[node] = after, self._node(parameters)

    @entry(OUT, WORD, WORD)
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self.new(dict(self.objects[graph]), out)

    @entry(WORD, WORD, POINTER(NodeParameters))
    def cuGraphExecKernelNodeSetParams(self, executable, node, parameters):
        nodes = self.objects[executable]
        nodes[node] = nodes[node][0], self._node(parameters)

    @entry(WORD, WORD)
    def cuGraphLaunch(self, executable, stream):
        nodes, done = dict(self.objects[executable]), set()
        while nodes:
            last_ready = max(node for node, (after, _) in nodes.items() if after <= done)
            self.stream(stream).add(nodes.pop(last_ready)[1])
            done.add(last_ready)

    @entry(WORD)
    def cuGraphDestroy(self, graph):
        self._destroy(graph)

    @entry(WORD)
    def cuGraphExecDestroy(self, executable):
        self._destroy(executable)


def _starts_with(address, content):
    """An ELF file's header holds its length, so nothing past the end is read."""
    return all(ctypes.string_at(address, size) == content[:size] for size in (64, len(content)))
