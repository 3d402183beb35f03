"""Checksums and page scans in one native call, on the thread pool if there is much to read.

Each block is hashed by NH, the universal hash of UMAC, under a key that is drawn for the process.
So no pattern of changes is blind: whichever is made, the odds that it goes unseen are 2**-32.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from paddlefx.lowering.cpu.runtime.interpreter import machine_library
from paddlefx.lowering.cpu.runtime.pool import Field
from paddlefx.lowering.cpu.runtime.threads import pool_address
from paddlefx.lowering.host.checksums import ADDRESS, CHECKSUM, LENGTH, Checksums, Spans
from paddlefx.lowering.host.page_watch import PAGEMAP_SCAN, Protection
from paddlefx.lowering.host.pages import Pages
from paddlefx.lowering.llvm import jit
from paddlefx.lowering.llvm.function import Function, Local, module_text
from paddlefx.lowering.llvm.target import Target, host_target
from paddlefx.lowering.llvm.values import I1, I8, I32, I64, PTR, Pointer, Value

_BLOCK = 4096  # bytes, and so many of key
_STEP = 128
_AHEAD = 4096
_ODD = 0x9E37_79B9_7F4A_7C15
_BYTES_A_CYCLE = 8
_BYTES_WORTH_THREADS = 256 << 10
_BYTES_LIKE_A_SCAN = 32 << 10
_SPAN_WORDS, _REQUEST_WORDS = 3, 13


class _Job(IntEnum):
    """The words at the start of a job. Its spans follow, and then its requests for page scans."""

    KEY = 0
    IS_RECORDING = auto()
    SPANS = auto()
    REQUESTS = auto()
    BYTES = auto()
    LAUNCH = auto()
    LENGTH = auto()


class NativeChecksums(Checksums):
    def __init__(self) -> None:
        target = host_target()
        functions = _checksum(target), _compare(), _check(), _check_on_pool()
        text = module_text(*functions, vector_bits=8 * target.vector_bytes)
        library = jit.load(text, ["check", "check_on_pool"], target)
        library.keep_for_ever()
        word = ctypes.c_void_p
        self._check = ctypes.PYFUNCTYPE(ctypes.c_bool, word)(library.address("check"))
        signature = ctypes.CFUNCTYPE(ctypes.c_bool, word, word)  # which releases the GIL
        self._check_on_pool = signature(library.address("check_on_pool"))
        self._key = Pages(_BLOCK).array(0, [_BLOCK], np.uint8)
        self._key[:] = np.frombuffer(os.urandom(_BLOCK), np.uint8)

    def record(self, spans: Spans) -> None:
        job = self._job(spans, (), is_recording=True)
        self._bound(job)()
        spans[...] = job[_Job.LENGTH :].reshape(spans.shape)

    def test(self, spans: Spans, protections: Sequence[Protection]) -> Callable[[], bool]:
        return self._bound(self._job(spans, protections, is_recording=False))

    def _job(
        self, spans: Spans, protections: Sequence[Protection], is_recording: bool
    ) -> NDArray[np.int64]:
        size = spans[:, LENGTH].sum() + len(protections) * _BYTES_LIKE_A_SCAN
        launch = machine_library().address("launch") if size >= _BYTES_WORTH_THREADS else 0
        header = self._key.ctypes.data, is_recording, len(spans), len(protections), size, launch
        requests = np.array([protection.request for protection in protections], np.int64)
        return np.concatenate([np.array(header, np.int64), spans.ravel(), requests.ravel()])

    def _bound(self, job: NDArray[np.int64]) -> Callable[[], bool]:
        pointer = job.ctypes.data_as(ctypes.c_void_p)  # which keeps the job alive
        if job[_Job.LAUNCH]:
            return lambda: self._check_on_pool(pointer, pool_address())
        return functools.partial(self._check, pointer)


def _check() -> Function:
    """`check(job)` returns whether nothing has changed."""
    code = Function("check", PTR)
    job, zero = code.pointer(code.arguments[0]), code.constant(0)
    fault = code.call("compare", I64, job.address, zero, zero, code.constant(1), zero)
    code.finish(fault.equals(0).cast("zext", I64))
    return code


def _check_on_pool() -> Function:
    code = Function("check_on_pool", PTR, PTR)
    job, pool = map(code.pointer, code.arguments)
    threads, zero = pool.at(Field.THREADS).load(), code.constant(0)
    pieces = job.at(_Job.SPANS).load().max(job.at(_Job.REQUESTS).load())
    work = pieces, job.at(_Job.BYTES).load() // _BYTES_A_CYCLE
    kernel = code.address_of("compare"), job.address, zero
    launch = job.at(_Job.LAUNCH).load()
    fault = code.call_address(launch, pool.address, threads, *kernel, *work, zero, zero)
    code.finish(fault.equals(0).cast("zext", I64))
    return code


def _scan_pages(code: Function, job: Pointer, task: Value, tasks: Value) -> None:
    count = job.at(_Job.REQUESTS).load()
    requests = job.at(job.at(_Job.SPANS).load() * _SPAN_WORDS + _Job.LENGTH)
    for number in code.loop(count * task // tasks, count * (task + 1) // tasks):
        request = requests.at(number * _REQUEST_WORDS)
        descriptor = request.load().cast("trunc", I32)
        found = code.call(
            "ioctl", I32, descriptor, code.constant(PAGEMAP_SCAN), request.at(1).address
        )
        with code.when(found.differs(0)):
            code.finish(1)


def _compare() -> Function:
    """A kernel for the pool, whose frame is the job. Its fault is any change that it finds."""
    code = Function("compare", PTR, I64, I64, I64, I64)
    frame, _, task, tasks, _ = code.arguments
    job = code.pointer(frame)
    _scan_pages(code, job, task, tasks)
    count, key = job.at(_Job.SPANS).load(), job.at(_Job.KEY).load()
    for number in code.loop(count * task // tasks, count * (task + 1) // tasks):
        span = job.at(number * _SPAN_WORDS + _Job.LENGTH)
        checksum = code.call("checksum", I64, span.at(ADDRESS).load(), span.at(LENGTH).load(), key)
        with code.when(checksum.differs(span.at(CHECKSUM).load())):
            with code.when(job.at(_Job.IS_RECORDING).load().equals(0)):
                code.finish(1)
            span.at(CHECKSUM).store(checksum)
    code.finish(0)
    return code


def _checksum(target: Target) -> Function:
    """`checksum(address, bytes, key)` chains the blocks' hashes by an invertible step."""
    code = Function("checksum", I64, I64, I64)
    address, size, key_address = code.arguments
    data, key = code.pointer(address, I8), code.pointer(key_address, I8)
    chain = code.variable(0)
    for start in code.loop(0, size, _BLOCK):
        block, length = data.at(start), (size - start).min(_BLOCK)
        whole = length & -_STEP
        total = code.variable(code.constant(0, I64.by(target.vector_bytes // 8)))
        for offset in code.loop(0, whole, _STEP):
            for line in range(0, _STEP, 64):  # the processor's own prefetching stops at each page
                block.at(offset + _AHEAD + line).prefetch()
            _accumulate(total, block.at(offset), key.at(offset))
        with code.when(whole < length):
            _accumulate(total, _padded(block.at(whole), length - whole), key.at(whole))
        hashed = code.call(f"llvm.vector.reduce.add.{total.value.type.suffix}", I64, total.value)
        previous = chain.value
        chain.value = previous.binary("xor", previous.binary("lshr", 32)) * _ODD + hashed
    code.finish(chain.value)
    return code


def _accumulate(total: Local, data: Pointer, key: Pointer) -> None:
    """Add the key to each 32-bit word of one step, and sum the products of neighbours."""
    sums = total.value
    code, lanes = sums.code, sums.type.lanes
    for offset in range(0, _STEP, 8 * lanes):
        word, salt = (Pointer(each.at(offset).address, I32).load(2 * lanes) for each in (data, key))
        pairs = code.emit(sums.type, f"bitcast {word + salt} to {sums.type}")
        sums += (pairs & 0xFFFF_FFFF) * pairs.binary("lshr", 32)
    total.value = sums


def _padded(data: Pointer, length: Value) -> Pointer:
    """The last few bytes, followed by zeros up to a whole step."""
    code = length.code
    room = Pointer(code.allocate(I8, _STEP), I8)
    room.store(code.constant(0, I8.by(_STEP)))
    is_volatile = code.constant(0, I1)
    code.call("llvm.memcpy.p0.p0.i64", None, room.address, data.address, length, is_volatile)
    return room
