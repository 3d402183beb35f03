"""A few ops cut out of a graph, which can be evaluated long after the graph has changed."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from paddlefx.paddle_dialect.ir.arguments import Arguments, leaves, map_leaves
from paddlefx.paddle_dialect.ir.definition import DECLARED, AnyOp
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.passes.base import Function
from paddlefx.paddle_dialect.support.caching import cached_property
from paddlefx.paddle_dialect.support.errors import Origin


@dataclass(frozen=True)
class _Slot:
    """A tensor of the recipe, by position: first its inputs, then each step's results."""

    index: int


class _Step(NamedTuple):
    op: AnyOp
    arguments: Arguments


@dataclass(frozen=True, eq=False)
class Recipe:
    inputs: Sequence[Tensor]
    steps: Sequence[_Step]
    output: _Slot
    origin: Origin
    evaluator: Callable[[Graph], Function]

    @property
    def key(self) -> str:
        """Equal for recipes that do the same, as those of a model's repeated layers do."""
        return repr((self.inputs, self.steps, self.output))

    def __call__(self, arrays: Sequence[Array]) -> Array:
        return self._function(arrays)[0]

    @cached_property
    def _function(self) -> Function:
        graph = Graph("folded")
        slots = [graph.add_input(like.shape, like.dtype) for like in self.inputs]

        def fill(leaf: object) -> object:
            return slots[leaf.index] if isinstance(leaf, _Slot) else leaf

        with graph.building(self.origin):
            for step in self.steps:
                call: Callable[..., Any] = step.op
                slots += leaves(call(**{k: map_leaves(fill, a) for k, a in step.arguments.items()}))
        graph.set_outputs([slots[self.output.index]])
        return self.evaluator(graph)


def cut_out(
    target: Tensor,
    given: Container[Tensor],
    order: Mapping[Node, int],
    evaluator: Callable[[Graph], Function],
) -> tuple[Recipe, list[Tensor]]:
    """The recipe for `target`, and those of the `given` tensors that it takes as inputs."""
    nodes, inputs = _ancestry(target, given)
    nodes.sort(key=order.__getitem__)
    tensors = [*inputs, *(result for node in nodes for result in node.results)]
    slots: dict[Tensor, _Slot] = {}
    for index, tensor in enumerate(tensors):
        slots.setdefault(tensor, _Slot(index))
    steps = [_Step(node.op, _detached_arguments(node, slots)) for node in nodes]
    types = [Tensor(tensor.shape, tensor.dtype) for tensor in inputs]
    return Recipe(types, steps, slots[target], nodes[-1].origin, evaluator), inputs


def _ancestry(target: Tensor, given: Container[Tensor]) -> tuple[list[Node], list[Tensor]]:
    nodes: dict[Node, None] = {}
    inputs: dict[Tensor, None] = {}
    pending = [target]
    while pending:
        tensor = pending.pop()
        if tensor in given or tensor.producer is None:
            inputs[tensor] = None
        elif tensor.producer not in nodes:
            nodes[tensor.producer] = None
            pending += reversed(tensor.producer.operands)
    return list(nodes), list(inputs)


def _detached_arguments(node: Node, slots: Mapping[Tensor, _Slot]) -> Arguments:
    def detach(leaf: object) -> object:
        return slots[leaf] if isinstance(leaf, Tensor) else leaf

    arguments = {name: map_leaves(detach, tree) for name, tree in node.arguments.items()}
    if node.op.declares_types:
        arguments[DECLARED] = Tensor(node.result.shape, node.result.dtype)
    return arguments
