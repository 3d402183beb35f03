"""Writes a graph's updates back to Paddle's tensors, as the eager code would have."""

from collections.abc import Sequence
from typing import Any

import paddle

from paddlefx.lowering.paddle.memory import write_in_place
from paddlefx.paddle_dialect import Graph
from paddlefx.paddle_dialect.ir.weights import Live


class Updates:
    """Carries out the updates among a graph's results, and returns its outputs."""

    def __init__(self, graph: Graph) -> None:
        self._count = len(graph.outputs)
        unversioned = graph.marks.function.get("unversioned", ())
        self._targets = [
            (state if isinstance(state, int) else graph.weights[state], position not in unversioned)
            for position, state in enumerate(graph.updates)
        ]

    def __call__(self, inputs: Sequence[Any], results: list[Any]) -> list[Any]:
        for (target, is_versioned), new in zip(self._targets, results[self._count :], strict=True):
            if isinstance(target, int) and is_versioned:
                write_in_place(inputs[target], new)
            elif isinstance(target, int):
                _write_unrecorded(inputs[target], new, is_versioned)
            elif isinstance(target, Live):
                _write_unrecorded(target.tensor, new, is_versioned)
        return results[: self._count]


def _write_unrecorded(tensor: Any, value: Any, is_versioned: bool) -> None:
    """Autograd gets no node. The version rises if it does in eager code, unlike with `copy_`."""
    with paddle.no_grad():
        if is_versioned:
            write_in_place(tensor, value.detach())
        else:
            tensor.copy_(value.detach(), True)
