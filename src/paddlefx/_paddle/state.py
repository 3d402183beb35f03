"""Writes a graph's updates back to Paddle's tensors, as the eager code would have."""

from collections.abc import Sequence
from typing import Any

import paddle

from paddlefx.lowering.paddle.memory import write_in_place
from paddlefx.paddle_dialect import Graph, Tensor, ops
from paddlefx.paddle_dialect.ir.weights import Live


class Updates:
    """Carries out the updates among a graph's results, and returns its outputs."""

    def __init__(self, graph: Graph) -> None:
        self._count = len(graph.outputs)
        self._targets = [
            (state if isinstance(state, int) else graph.weights[state], _comes_from_batch_norm(new))
            for state, new in graph.updates.items()
        ]

    def __call__(self, inputs: Sequence[Any], results: list[Any]) -> list[Any]:
        for (target, is_statistic), new in zip(self._targets, results[self._count :], strict=True):
            if isinstance(target, int):
                write_in_place(inputs[target], new)
            elif isinstance(target, Live):
                _write_parameter(target.tensor, new, is_statistic)
        return results[: self._count]


def _comes_from_batch_norm(value: Tensor) -> bool:
    while value.producer is not None and value.producer.op is ops.detach:
        value = value.producer["x"]
    return value.producer is not None and value.producer.op is ops.batch_norm


def _write_parameter(tensor: Any, value: Any, is_statistic: bool) -> None:
    """Unseen by autograd. Its version rises, as in eager code, unless batch norm wrote it."""
    with paddle.no_grad():
        if is_statistic:
            tensor.copy_(value.detach(), True)
        else:
            write_in_place(tensor, value.detach())
