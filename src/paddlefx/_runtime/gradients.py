"""Gradients by replay: a compiled call is one autograd node, whose backward runs eagerly."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import paddle

from paddlefx.lowering import kernels
from paddlefx.paddle_dialect import Graph, Tensor, ops


def gradient_paths(graph: Graph) -> list[int]:
    """For each result, a bit for each input from which a gradient can flow to it."""
    paths = {given: 1 << index for index, given in enumerate(graph.inputs) if _has_gradient(given)}
    for node in graph.nodes():
        flow = 0
        for operand in () if node.op in (ops.detach, ops.full_like) else node.operands:
            flow |= paths.get(operand, 0)
        paths |= {result: flow for result in node.results if _has_gradient(result)}
    return [paths.get(result, 0) for result in graph.results]


def _has_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and (value.dtype.is_float or value.dtype.is_complex)


@dataclass
class Call:
    """One call of `graph`, which is pure and takes its parameters as inputs."""

    graph: Graph
    inputs: list[Any]
    wanted: list[int]
    """The positions of the inputs that want a gradient."""

    flows: list[bool]
    """For each result, whether one of those inputs reaches it."""

    copied: Sequence[int]
    """The positions of the inputs that may be overwritten before backward comes."""

    is_random: bool
    forward: Callable[[], list[Any]]
    on_backward: Callable[[], None]


def with_gradients(call: Call) -> list[Any]:
    return list(_Replay.apply(call, *(call.inputs[index] for index in call.wanted)))


class _Replay(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: Call, *wanted: Any) -> tuple[Any, ...]:
        ctx.call = call
        ctx.random_state = paddle.get_rng_state() if call.is_random else None
        ctx.copies = {index: call.inputs[index].detach().clone() for index in call.copied}
        ctx.versions = [getattr(given, "inplace_version", None) for given in call.inputs]
        results = call.forward()
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(r for r, f in zip(results, call.flows, strict=True) if not f))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        call: Call = ctx.call
        call.on_backward()
        create_graph = paddle.is_grad_enabled()
        with paddle.enable_grad(), paddle.amp.auto_cast(False), _random_state(ctx.random_state):
            inputs = [_as_it_was(ctx, index, create_graph) for index in range(len(call.inputs))]
            results = kernels.replay(call.graph, inputs)
        pairs = zip(results, seeds, strict=True)
        seeded = [(r, seed) for r, seed in pairs if seed is not None and not r.stop_gradient]
        if not seeded:
            return (None,) * len(call.wanted)
        outputs, output_seeds = zip(*seeded, strict=True)
        sources = [inputs[index] for index in call.wanted]
        return tuple(
            paddle.grad(
                outputs, sources, output_seeds, create_graph=create_graph, allow_unused=True
            )
        )


def _as_it_was(ctx: Any, index: int, create_graph: bool) -> Any:
    """A stand-in for an input, so that the replay sets off none of the real tensor's hooks."""
    given = ctx.call.inputs[index]
    if not isinstance(given, paddle.Tensor):
        return given
    is_wanted = index in ctx.call.wanted
    if given.inplace_version != ctx.versions[index] and (create_graph or index not in ctx.copies):
        raise RuntimeError(
            f"{given.name} was changed in place after a call whose gradient needs it"
        )
    if is_wanted and create_graph:
        return given.clone()
    stand_in = ctx.copies.get(index, given).detach()
    stand_in.stop_gradient = not is_wanted
    return stand_in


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
