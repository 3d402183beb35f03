"""How a program takes a caller's values, runs on them, and hands its results back."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from paddlefx._runtime.driver import Driver
from paddlefx._runtime.settings import Settings
from paddlefx._runtime.state import lift_parameters
from paddlefx.lowering.backend import Memory, Value
from paddlefx.paddle_dialect import Graph, ops
from paddlefx.paddle_dialect.support.collector import collector_paused
from paddlefx.paddle_dialect.support.errors import InvalidOp
from paddlefx.paddle_dialect.support.stats import COUNTERS

Run: TypeAlias = Callable[..., list[Value]]

ARRAY_TYPES = np.ndarray, np.generic


class Adapter:
    """Serves any memory whose tensors are the caller's own objects. Subclasses convert them."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def context(self) -> AbstractContextManager[object]:
        """What a whole call runs in."""
        return nullcontext()

    def wrap(self, given: object) -> Value:
        """The memory's tensor for an argument. What cannot be one is returned as it is."""
        return (
            self.memory.from_array(np.asarray(given)) if isinstance(given, ARRAY_TYPES) else given
        )

    def unwrap(self, result: Value) -> object:
        return result

    @collector_paused()
    def executable(self, graph: Graph, settings: Settings, state: Mapping[str, Value]) -> Run:
        """A function from inputs to outputs, which updates the inputs and `state` in place."""
        for node in graph.nodes():
            if node.op is ops.sequence_offsets:
                raise InvalidOp("a sequence op was given a tensor that has no LoD", node.origin)
        run = Driver(settings, self.memory).compile(lift_parameters(graph, state)).run
        count, updated, write = len(graph.outputs), list(graph.updates), self.memory.write

        def execute(*inputs: Any) -> list[Value]:
            results = run(*inputs, *state.values())
            COUNTERS.graph_runs += 1
            for target, new in zip(updated, results[count:], strict=True):
                write(inputs[target] if isinstance(target, int) else state[target], new)
            return results[:count]

        return execute
