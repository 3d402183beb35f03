"""Parameters that a graph must read afresh on each call, and the writing back of updates."""

from collections.abc import Collection, Sequence
from typing import Any

import paddle

from paddlefx.paddle_dialect import Graph, Node, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.interpret import add_input_like, blank_like, rebuild
from paddlefx.paddle_dialect.ir.weights import Live


def lift_parameters(graph: Graph, names: Collection[str]) -> Graph:
    """A pure graph that takes these parameters as further inputs, and returns its updates."""
    target = blank_like(graph, graph.sizes)
    for name, given in zip(graph.input_names, graph.inputs, strict=True):
        add_input_like(target, given, name)
    types = graph.updates | graph.parameters
    lifted = {name: target.add_input(types[name].shape, types[name].dtype, name) for name in names}

    def visit(node: Node, arguments: Arguments) -> Sequence[Tensor]:
        if node.op is ops.parameter and arguments["name"] in lifted:
            return [lifted[arguments["name"]]]
        return node.apply(arguments)

    rebuild(graph, visit, target)
    target.set_outputs(target.results)
    return target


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
                _write_input(inputs[target], new)
            elif isinstance(target, Live):
                _write_parameter(target.tensor, new, is_statistic)
        return results[: self._count]


def _comes_from_batch_norm(value: Tensor) -> bool:
    while value.producer is not None and value.producer.op is ops.detach:
        value = value.producer["x"]
    return value.producer is not None and value.producer.op is ops.batch_norm


def _write_input(tensor: Any, value: Any) -> None:
    """As an in-place op does: through the tensor's strides, and seen by autograd."""
    # Eager code can have written to a leaf that wants a gradient only under no_grad.
    is_tracked = paddle.is_grad_enabled() and (tensor.stop_gradient or not tensor.is_leaf)
    with paddle.set_grad_enabled(is_tracked):
        if not tensor.ndim:
            paddle.assign(value, tensor)
        elif tensor.size:
            tensor[...] = value


def _write_parameter(tensor: Any, value: Any, is_statistic: bool) -> None:
    """Unseen by autograd. Its version rises, as in eager code, unless batch norm wrote it."""
    with paddle.no_grad():
        if is_statistic:
            tensor.copy_(value.detach(), True)
        else:
            _write_input(tensor, value.detach())
