"""The values of tensors while tracing: of those that data cannot change, and of any other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import paddle
from paddlefx.frontend.paddle_ops import elements, history
from paddlefx.paddle_dialect import Graph, Node, Tensor, ops
from paddlefx.paddle_dialect.arguments import leaves
from paddlefx.paddle_dialect.interpret import Values, transcribe
from paddlefx.paddle_dialect.size_env import hint_of
from paddlefx.paddle_dialect.sizes import Expr
from paddlefx.paddle_dialect.weights import Array, Stored

Evaluator: TypeAlias = Callable[[Graph, Sequence[Any]], Sequence[paddle.Tensor]]
"""Runs a graph on Paddle's eager ops."""


@contextmanager
def random_state_kept() -> Iterator[list[Any]]:
    state = paddle.get_rng_state()
    try:
        yield state
    finally:
        paddle.set_rng_state(state)


class Known:
    def __init__(self, graph: Graph, evaluate: Evaluator) -> None:
        self._graph = graph
        self._evaluate = evaluate
        self.inputs: dict[Tensor, paddle.Tensor] = {}
        """The real tensor behind each input of the graph."""

    def numbers(self, tensor: Tensor) -> Array | None:
        """The elements as Python numbers and, where they can stay symbolic, sizes."""
        array = elements(tensor)
        if array is None and (value := self.value(tensor)) is not None:
            return as_numbers(value)
        return array

    def value(self, tensor: Tensor) -> paddle.Tensor | None:
        """The value that the tensor has in every call, once the sizes it depends on are pinned."""
        nodes = history(tensor, self._is_constant)
        if nodes is None:
            return None
        sizes = [leaf for node in nodes for leaf in _leaves(node) if isinstance(leaf, Expr)]
        if any(hint_of(size) is None for size in sizes):
            return None
        for size in sizes:
            int(size)
        return self._run(nodes, tensor, {})

    def actual(self, tensor: Tensor) -> paddle.Tensor:
        """The value that the tensor has in this call. It costs a run of all that leads to it."""
        if tensor in self.inputs:
            return self.inputs[tensor]
        needed = {tensor}
        nodes = []
        for node in reversed(list(self._graph.nodes())):
            if node.has_effects or not needed.isdisjoint(node.results) or _has_unknown_size(node):
                nodes.append(node)
                needed.update(node.operands)
        with random_state_kept():
            return self._run(nodes[::-1], tensor, self.inputs)

    def _is_constant(self, node: Node) -> bool:
        if node.op is ops.parameter:
            return isinstance(self._graph.weights[node["name"]], Stored)
        return not node.has_effects

    def _run(
        self, nodes: list[Node], result: Tensor, inputs: Mapping[Tensor, paddle.Tensor]
    ) -> paddle.Tensor:
        part, values = Graph(weights=self._graph.weights), Values[Tensor]()
        values.symbols = {s: s.hint for s in self._graph.sizes.symbols if s.hint is not None}
        for given, real in inputs.items():
            values.tensors[given] = part.add_input(real.shape, given.dtype)
        transcribe(part, nodes, values)
        part.set_outputs([values[result]])
        with paddle.no_grad():
            return self._evaluate(part, list(inputs.values()))[0]


def as_numbers(tensor: paddle.Tensor) -> Array:
    array: Array = (tensor.astype("float32") if tensor.dtype == paddle.bfloat16 else tensor).numpy()
    return array.astype(object)


def _leaves(node: Node) -> Iterator[object]:
    return leaves(tuple(node.arguments.values()))


def _has_unknown_size(node: Node) -> bool:
    """Later ops may take such a size as an argument, without reading the tensor that has it."""
    sizes = (size for result in node.results for size in result.shape)
    return node.op.declares_types and any(hint_of(size) is None for size in sizes)
