"""Times kernels, for as long as a profile is being taken."""

import functools
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from paddlefx.lowering import cpu
from paddlefx.paddle_dialect import Graph, Origin, Size, ops
from paddlefx.paddle_dialect.sizes.expressions import Symbol, evaluate, symbols_of


@dataclass(frozen=True)
class Timing:
    name: str
    ops: tuple[str, ...]
    origin: Origin
    seconds: float
    flops: int = 0
    bytes: int = 0
    repeats: int = 1


TIMINGS: ContextVar[list[Timing] | None] = ContextVar("timings", default=None)


def kernel_timings(call: Callable[[], object]) -> list[Timing]:
    timings: list[Timing] = []
    token = TIMINGS.set(timings)
    try:
        call()
    finally:
        TIMINGS.reset(token)
    return timings


def time_whole(name: str, graph: Graph, run: Callable[..., Any], *inputs: Any) -> Any:
    """Make a call whose kernels cannot be told apart, and time it if a profile is being taken."""
    if (timings := TIMINGS.get()) is None:
        return run(*inputs)
    start = time.perf_counter()
    results = run(*inputs)
    seconds = time.perf_counter() - start
    nodes = [node for node in graph.nodes() if node.op not in (ops.parameter, ops.constant)]
    labels = tuple(dict.fromkeys(node.label for node in nodes))
    timings.append(Timing(name, labels, nodes[0].origin if nodes else Origin(), seconds))
    return results


def timed(routine: Any, graph: Graph, symbols: Sequence[Symbol]) -> Callable[..., None]:
    """What to call in a routine's place while a profile is being taken."""
    if isinstance(routine, cpu.Routine):
        return functools.partial(_time_launches, routine, symbols)
    return functools.partial(time_whole, "reference", graph, routine)


def _time_launches(routine: cpu.Routine, symbols: Sequence[Symbol], *words: int) -> None:
    timings = TIMINGS.get()
    assert timings is not None
    known = dict(zip(symbols, words[len(words) - len(symbols) :], strict=True))

    def value(size: Size) -> int:
        return evaluate(size, {symbol: known.get(symbol, 0) for symbol in symbols_of(size)})

    times = routine.time_launches(*words)
    for launch, repeats, nanoseconds in zip(routine.launches, routine.repeats, times, strict=True):
        labels = tuple(dict.fromkeys(source.op for source in launch.sources))
        origin = launch.sources[0].origin if launch.sources else Origin()
        costs = value(launch.work.flops), value(launch.bytes_moved), value(repeats)
        timings.append(Timing(launch.name, labels, origin, float(nanoseconds) / 1e9, *costs))
