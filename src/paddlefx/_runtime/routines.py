"""Calls a back end that works on raw memory with Paddle tensors."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import paddle

from paddlefx._runtime.outputs import allocate, allocator
from paddlefx._runtime.runner import Runner
from paddlefx._runtime.timing import TIMINGS, time_routine
from paddlefx.lowering.linalg import Lowered, lower
from paddlefx.paddle_dialect import DType, Graph, Tensor
from paddlefx.paddle_dialect.sizes import Symbol, evaluate, source


class Routine(Protocol):
    def __call__(self, *words: int) -> None:
        """Takes the address of each tensor input and each result, then each symbol's value."""

    def reload_weights(self) -> None: ...


def routine_runner(graph: Graph, compile_routine: Callable[[Lowered], Routine]) -> Runner:
    """The caller has checked the inputs' shapes. Results are written straight into new tensors."""
    lowered = lower(graph)
    routine = compile_routine(lowered)
    lines = [f"def run({', '.join(f'x{index}' for index in range(len(graph.inputs)))}):"]
    words = []
    for index, given in enumerate(graph.inputs):
        if isinstance(given, Symbol):
            lines.append(f"    {given.name} = x{index}")
        elif isinstance(given, Tensor):
            if not given.is_static:
                names = [size.name if isinstance(size, Symbol) else "_" for size in given.shape]
                lines.append(f"    [{', '.join(names)}] = x{index}.shape")
            lines.append(f"    if not x{index}.is_contiguous(): x{index} = x{index}.contiguous()")
            words.append(f"x{index}.data_ptr()")
    namespace: dict[str, Any] = {}
    for index, result in enumerate(graph.results):
        if result.is_static:
            namespace[f"new{index}"] = allocator(
                [evaluate(n, {}) for n in result.shape], result.dtype
            )
            made = f"new{index}()"
        else:
            shape = ", ".join(map(source, result.shape))
            made = f"allocate([{shape}], DType.{result.dtype.name}, paddle.{result.dtype})"
        lines.append(f"    y{index} = {made}")
        words.append(f"y{index}.data_ptr()")
    words += [symbol.name for symbol in lowered.symbols]
    lines.append(f"    (routine if timings() is None else timed)({', '.join(words)})")
    lines.append(f"    return [{', '.join(f'y{index}' for index in range(len(graph.results)))}]")
    namespace |= {
        "paddle": paddle,
        "allocate": allocate,
        "DType": DType,
        "routine": routine,
        "timings": TIMINGS.get,
        "timed": functools.partial(time_routine, routine, graph, lowered.symbols),
    }
    exec("\n".join(lines), namespace)
    return Runner(namespace["run"], routine.reload_weights)
