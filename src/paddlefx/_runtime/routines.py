"""Calls a back end that works on raw memory with Paddle tensors."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import paddle

from paddlefx._paddle.outputs import allocate, allocator
from paddlefx._runtime.runner import Runner
from paddlefx._runtime.timing import TIMINGS, timed
from paddlefx.lowering.cpu import Phase
from paddlefx.lowering.linalg import Lowered
from paddlefx.paddle_dialect import DType, Graph, Tensor
from paddlefx.paddle_dialect.sizes.expressions import Symbol, evaluate, source


class Routine(Protocol):
    def __call__(self, *words: int) -> None:
        """Takes the address of each tensor input and each result, then each symbol's value."""

    def reload_weights(self) -> None: ...


def whole(graph: Graph, routine: Routine) -> list[Phase[Routine]]:
    tensors = [given for given in graph.inputs if isinstance(given, Tensor)]
    return [Phase(routine, range(len(tensors) + len(graph.results)))]


def routine_runner(graph: Graph, lowered: Lowered, phases: Sequence[Phase[Routine]]) -> Runner:
    """The caller has checked the inputs' shapes. Results are written straight into new tensors.

    Each is made before the first phase that needs it, and donated inputs go after the last.
    """
    namespace: dict[str, Any] = {
        "paddle": paddle,
        "allocate": allocate,
        "DType": DType,
        "timings": TIMINGS.get,
    }
    inputs = [f"x{index}" for index, given in enumerate(graph.inputs) if isinstance(given, Tensor)]
    carried = [Tensor([size], DType.UINT8) for phase in phases for size in phase.carried]
    unmade = {f"y{index}": like for index, like in enumerate([*graph.results, *carried])}
    names = [*inputs, *unmade]
    results = list(unmade)[: len(graph.results)]
    passing = {*(f"x{index}" for index in graph.donated), *unmade} - {*results}
    last_phase = {names[position]: phase for phase in phases for position in phase.arguments}

    lines = list(_reading_inputs(graph))
    for number, phase in enumerate(phases):
        used = [names[position] for position in phase.arguments]
        lines += [_making(name, unmade.pop(name), namespace) for name in used if name in unmade]
        namespace[f"routine{number}"] = phase.work
        namespace[f"timed{number}"] = timed(phase.work, graph, lowered.symbols)
        words = [*(f"{name}.data_ptr()" for name in used), *(s.name for s in lowered.symbols)]
        lines.append(
            f"(routine{number} if timings() is None else timed{number})({', '.join(words)})"
        )
        lines += [f"{x}._clear()" for x in used if x in passing and last_phase[x] is phase]
    lines += [_making(name, like, namespace) for name, like in unmade.items()]  # with no elements
    lines.append(f"return [{', '.join(results)}]")
    header = f"def run({', '.join(f'x{index}' for index in range(len(graph.inputs)))}):"
    exec("\n    ".join([header, *lines]), namespace)
    routines = [phase.work for phase in phases]

    def reload_weights() -> None:
        for routine in routines:
            routine.reload_weights()

    return Runner(namespace["run"], reload_weights)


def _reading_inputs(graph: Graph) -> Iterator[str]:
    for index, given in enumerate(graph.inputs):
        if isinstance(given, Symbol):
            yield f"{given.name} = x{index}"
        elif isinstance(given, Tensor):
            if not given.is_static:
                names = [size.name if isinstance(size, Symbol) else "_" for size in given.shape]
                yield f"[{', '.join(names)}] = x{index}.shape"
            yield f"if not x{index}.is_contiguous(): x{index} = x{index}.contiguous()"


def _making(name: str, like: Tensor, namespace: dict[str, Any]) -> str:
    if like.is_static:
        namespace[f"new_{name}"] = allocator([evaluate(n, {}) for n in like.shape], like.dtype)
        return f"{name} = new_{name}()"
    shape = ", ".join(map(source, like.shape))
    return f"{name} = allocate([{shape}], DType.{like.dtype.name}, paddle.{like.dtype})"
