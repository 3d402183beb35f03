"""Measures what this machine can do at best: multiply-adds, and reading memory."""

import ctypes
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from paddlefx.lowering.host.pages import Pages
from paddlefx.lowering.host.threads import get_num_threads
from paddlefx.lowering.llvm import jit
from paddlefx.lowering.llvm.function import Function, module_text
from paddlefx.lowering.llvm.target import host_target
from paddlefx.lowering.llvm.values import F32, I64, PTR
from paddlefx.lowering.timing import Limits

_CHAINS = 12  # independent sums, enough to hide the latency of an FMA
_STEPS = 1 << 19  # short, so that some attempt runs undisturbed on a busy machine
_WORKING_SETS = (1 << 18, 1 << 22, 1 << 27)  # bytes a thread: its own cache, the shared one, memory
_ATTEMPTS = 12


def host_limits() -> Limits:
    return _measure(get_num_threads())


@functools.cache
def _measure(threads: int) -> Limits:
    target = host_target()
    line = _CHAINS * target.vector_bytes
    text = module_text(_probe(target.lanes), vector_bits=8 * target.vector_bytes)
    library = jit.load(text, ["probe"], target)
    probe = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(library.address("probe"))

    def best_rate(size: int, rounds: int) -> float:
        """Steps of the probe a second, over all threads."""
        blocks = [Pages(max(size, line)) for _ in range(threads)]
        for block in blocks:
            block.array(0, [block.size], "uint8").fill(0)  # untouched pages would all be one page
        jobs = [functools.partial(probe, block.address, size // line, rounds) for block in blocks]
        seconds = min(_together(jobs) for _ in range(_ATTEMPTS))
        return threads * rounds * max(size // line, 1) / seconds

    flops = best_rate(0, _STEPS) * 2 * _CHAINS * target.lanes
    rates = {
        threads * size: best_rate(size, max(1, (1 << 26) // size)) * line for size in _WORKING_SETS
    }
    return Limits(flops, rates)


def _probe(lanes: int) -> Function:
    """`probe(data, lines, rounds)`: each round multiplies and adds once, and reads the lines."""
    code = Function("probe", PTR, I64, I64)
    data, (lines, rounds) = code.pointer(code.arguments[0], F32), code.arguments[1:]
    sums = [code.variable(data.at(chain * lanes).load(lanes)) for chain in range(_CHAINS)]
    factor = data.at(1).load(lanes)
    with code.when(lines.equals(0)):
        for _ in code.loop(0, rounds):
            for total in sums:
                total.value = total.value.fma(factor, factor)
    with code.when(lines > 0):
        for _ in code.loop(0, rounds):
            for line in code.loop(0, lines):
                for chain, total in enumerate(sums):
                    total.value = total.value + data.at((line * _CHAINS + chain) * lanes).load(
                        lanes
                    )
    for chain, total in enumerate(sums):
        data.at(chain * lanes).store(total.value)
    code.finish(0)
    return code


def _together(jobs: Sequence[Callable[[], object]]) -> float:
    """The seconds from starting all jobs at once to the end of the last."""
    gate = threading.Barrier(len(jobs))

    def timed(job: Callable[[], object]) -> tuple[float, float]:
        gate.wait()
        start = time.perf_counter()
        job()
        return start, time.perf_counter()

    with ThreadPoolExecutor(len(jobs)) as pool:
        starts, ends = zip(*pool.map(timed, jobs), strict=True)
    return float(max(ends) - min(starts))
