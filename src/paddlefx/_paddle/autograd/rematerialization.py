"""Rematerialization: backward runs the graph again, and then its gradient, on eager ops.

Paddle's autograd sees those ops, so it serves `create_graph`. It also serves a call that was taken
for inference until its backward came.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import paddle

from paddlefx._paddle.autograd.prediction import BackwardPredictor
from paddlefx._paddle.autograd.wiring import Request
from paddlefx._runtime.specialization import specializing
from paddlefx.lowering import paddle as kernels
from paddlefx.lowering.backend import Runner
from paddlefx.lowering.paddle.internals import version_of
from paddlefx.paddle_dialect import Graph, Tensor
from paddlefx.paddle_dialect.autodiff import pull_back
from paddlefx.paddle_dialect.ir.interpret import rebuild


def overwritten(tensor: Any) -> RuntimeError:
    return RuntimeError(
        f"Tensor '{tensor.name}' used in gradient computation has been modified by an inplace "
        "operation since the compiled call that needs it"
    )


def walked_twice() -> SystemError:
    """Of the type that Paddle raises."""
    return SystemError(
        "what a compiled call saved for its gradient is gone: to run backward twice through it, "
        "set retain_graph=True in the first call"
    )


class Rematerializer:
    """Builds, for each stage of a prepared graph, the program that recomputes its gradients."""

    def __init__(
        self, graph: Graph, request: Request, place: Any, predictor: BackwardPredictor
    ) -> None:
        self.predictor = predictor
        self.tensors = [i for i, given in enumerate(graph.inputs) if isinstance(given, Tensor)]
        self.is_random = any(node.has_effects for node in graph.nodes())
        self._graph, self._request, self._place = graph, request, place
        self._programs: dict[tuple[int, tuple[int, ...]], Callable[..., list[Any]]] = {}

    def __call__(self, stage: int, inputs: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        key = stage, tuple(position for position, seed in enumerate(seeds) if seed is not None)
        if key not in self._programs:
            self._programs[key] = self._program(*key)
        return self._programs[key](*inputs, *(seed for seed in seeds if seed is not None))

    def _program(self, number: int, seeded: Sequence[int]) -> Callable[..., list[Any]]:
        def build(graph: Graph) -> Runner:
            stage = self._request.stages(graph)[number]
            stage = replace(stage, outputs=[stage.outputs[position] for position in seeded])
            seeds = list(map(graph.tensor, graph.block.args[len(self._graph.inputs) :]))
            graph.set_outputs(pull_back(graph, stage, seeds))
            graph.erase_dead_nodes()
            return Runner(kernels.Replay(graph, self._place), lambda: None)

        graph = rebuild(self._graph)
        outputs = self._request.stages(graph)[number].outputs
        for position in seeded:
            graph.add_input(outputs[position].shape, outputs[position].dtype)
        return specializing(graph, build).run


class CallRecord:
    """What it takes to run one call again. The inputs at `copied` are cloned."""

    def __init__(
        self, rematerializer: Rematerializer, inputs: Sequence[Any], copied: Sequence[int]
    ) -> None:
        self._rematerializer, self._tracker = rematerializer, rematerializer.predictor.track(self)
        self._random_state = paddle.get_rng_state() if rematerializer.is_random else None
        self._inputs = held = list(inputs)
        for index in copied:
            held[index] = inputs[index].clone()
        self._versions = [version_of(held[index]) for index in rematerializer.tensors]

    def note_backward(self, create_graph: bool) -> None:
        self._tracker = None
        self._rematerializer.predictor.note_backward(create_graph)

    def replay(self, stage: int, seeds: Sequence[Any]) -> list[Any]:
        for index, version in zip(self._rematerializer.tensors, self._versions, strict=True):
            if version_of(self._inputs[index]) != version:
                raise overwritten(self._inputs[index])
        with _random_state(self._random_state):
            return self._rematerializer(stage, self._inputs, seeds)


class RematerializingPullback:
    """One stage of a call, as its node in Paddle's autograd runs it."""

    def __init__(self, call: CallRecord, stage: int) -> None:
        self._call: CallRecord | None = call
        self._stage = stage

    def __call__(self, seeds: Sequence[Any], create_graph: bool, is_last: bool) -> Sequence[Any]:
        if self._call is None:
            raise walked_twice()
        self._call.note_backward(create_graph)
        gradients = self._call.replay(self._stage, seeds)
        if is_last:
            self._release()
        return gradients

    def _release(self) -> None:
        self._call = None


@contextmanager
def _random_state(state: Any) -> Iterator[None]:
    """Draw the numbers that forward drew, and leave the user's stream where it is."""
    if state is None:
        yield
        return
    current = paddle.get_rng_state()
    paddle.set_rng_state(state)
    try:
        yield
    finally:
        paddle.set_rng_state(current)
