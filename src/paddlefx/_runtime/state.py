"""Parameters that a graph updates, and so must read afresh on each call."""

from collections.abc import Collection, Sequence

import numpy as np

from paddlefx.lowering.backend import Memory, Value
from paddlefx.lowering.host.arrays import ARRAYS
from paddlefx.paddle_dialect import Graph, Node, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.interpret import add_input_like, blank_like, rebuild
from paddlefx.paddle_dialect.ir.weights import Array, Derived, Weight


class ProgramState:
    """A program's own copy of the parameters that it updates.

    Each memory that the program is called in has its own tensors, which stay the same objects.
    Those of the latest call hold the current values.
    """

    def __init__(self, graph: Graph) -> None:
        names = [name for name in graph.updates if isinstance(name, str) and name in graph.weights]
        self._current: Memory = ARRAYS
        self._tensors: dict[Memory, dict[str, Value]] = {
            ARRAYS: {name: np.array(graph.weights.array(name)) for name in names}
        }

    def weights(self) -> dict[str, Weight]:
        """Each reads the current value, as saving a program does."""

        def weight(name: str) -> Weight:
            return Derived(lambda _: self._array(name), ())

        return {name: weight(name) for name in self._tensors[ARRAYS]}

    def move_to(self, memory: Memory) -> dict[str, Value]:
        if memory != self._current:
            tensors = self._tensors.setdefault(memory, {})
            for name in self._tensors[self._current]:
                value = memory.from_array(self._array(name))
                if name in tensors:
                    memory.write(tensors[name], value)
                else:
                    tensors[name] = value
            self._current = memory
        return self._tensors[memory]

    def _array(self, name: str) -> Array:
        memory = self._current
        return np.array(memory.to_array(self._tensors[memory][name]))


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
