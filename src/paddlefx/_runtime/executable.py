"""A graph as a callable that behaves as the eager code did: state, gradients and all."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import paddle

from paddlefx._pipeline import Passes, Statistics
from paddlefx._runtime.compiler import Compiler
from paddlefx._runtime.gradients import Call, gradient_paths, with_gradients
from paddlefx._runtime.sequences import Sequences
from paddlefx._runtime.state import lift_parameters, write_back
from paddlefx._runtime.watch import Watch, kind_of, require_kinds
from paddlefx._stats import COUNTERS
from paddlefx.paddle_dialect import Graph, Node, Tensor
from paddlefx.paddle_dialect.errors import PaddlefxError
from paddlefx.paddle_dialect.weights import Live, live_sources

BACKENDS = ("auto", "native", "paddle", "reference")

_is_grad_enabled = paddle.base.core._has_grad


def check_backend(backend: object) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"unknown back end {backend!r}: choose from {', '.join(BACKENDS)}")


class Executable:
    """Compiles on its first call. The caller ensures that later inputs have the same dtypes and
    device, and the sizes that the graph fixes.
    """

    def __init__(
        self,
        graph: Graph,
        backend: str = "auto",
        passes: Passes | None = None,
        full_graph: bool = False,
    ) -> None:
        check_backend(backend)
        self._sequences = Sequences(graph)
        self.graph = graph = self._sequences.graph
        self._options = backend, passes, full_graph
        self._updated = list(graph.updates)
        names = dict.fromkeys(
            [*graph.parameters, *(s for s in self._updated if isinstance(s, str))]
        )
        weights = {name: graph.weights[name] for name in names}
        self._live = {name: weight for name, weight in weights.items() if isinstance(weight, Live)}
        self._compiler: Compiler | None = None
        self._forwards: dict[bool, Callable[..., list[Any]]] = {}
        self._trains = any(isinstance(state, str) for state in self._updated)
        self._lock = threading.Lock()

    @property
    def statistics(self) -> Statistics | None:
        """What the passes did, once the graph has run."""
        return self._compiler.statistics if self._compiler else None

    @property
    def fallbacks(self) -> list[Node]:
        return self._compiler.fallbacks if self._compiler else []

    def __call__(self, *inputs: Any) -> list[Any]:
        inputs = self._sequences.with_offsets(inputs)
        results = self._run_for_autograd(inputs) if _is_grad_enabled() else self._run(inputs)
        self._sequences.mark(results, inputs)
        COUNTERS.graph_runs += 1
        return write_back(self.graph, inputs, results) if self._updated else results

    def _run(self, inputs: Sequence[Any], training: bool = False) -> list[Any]:
        forward = self._forwards.get(training) or self._compile(inputs, training)
        return forward(*inputs)

    def _run_for_autograd(self, inputs: Sequence[Any]) -> list[Any]:
        everything = [*inputs, *(weight.tensor for weight in self._live.values())]
        wanted = [i for i in self._differentiable_inputs if not everything[i].stop_gradient]
        if not wanted:
            return self._run(inputs)
        mask = sum(1 << index for index in wanted)
        return with_gradients(
            Call(
                self._pure,
                everything,
                wanted,
                flows=[bool(path & mask) for path in self._paths],
                copied=self._volatile_inputs,
                is_random=self._is_random,
                forward=lambda: self._run(inputs, self._trains),
                on_backward=self._start_training,
            )
        )

    def _start_training(self) -> None:
        """Until backward comes, a call outside `no_grad` is taken for inference."""
        self._trains = True

    def _compile(self, inputs: Sequence[Any], training: bool) -> Callable[..., list[Any]]:
        with self._lock:
            if training not in self._forwards:
                self._compiler = self._compiler or self._choose_compiler(inputs)
                names = [name for name in self._live if training or name in self._updated]
                self._forwards[training] = self._forward(self._compiler, names)
            return self._forwards[training]

    def _forward(self, compiler: Compiler, names: list[str]) -> Callable[..., list[Any]]:
        """The graph with these parameters read on each call, and the others folded and watched."""
        graph = lift_parameters(self.graph, names)
        lifted = [self._live[name] for name in names]
        folded = live_sources(graph.weights[name] for name in graph.parameters)
        run, reload_weights = compiler.compile(graph)
        if not lifted and not folded:
            return run
        watch = Watch(folded, reload_weights)
        kinds = [kind_of(weight.tensor) for weight in lifted]

        def forward(*inputs: Any) -> list[Any]:
            watch.catch_up()
            if not lifted:
                return run(*inputs)
            tensors = [weight.tensor for weight in lifted]
            require_kinds(tensors, kinds)
            return run(*inputs, *tensors)

        return forward

    def _choose_compiler(self, inputs: Sequence[Any]) -> Compiler:
        backend, passes, full_graph = self._options
        tensors = [*inputs, *(weight.tensor for weight in self._live.values())]
        places = [tensor.place for tensor in tensors if isinstance(tensor, paddle.Tensor)]
        place = min(places or [paddle.empty([0]).place], key=lambda place: place.is_cpu_place())
        if backend == "auto":
            backend = "native" if place.is_cpu_place() else "paddle"
        if backend != "paddle" and not place.is_cpu_place():
            raise PaddlefxError(f'the {backend} back end needs CPU tensors: use backend="paddle"')
        return Compiler(backend, place, passes, full_graph)

    @cached_property
    def _pure(self) -> Graph:
        return lift_parameters(self.graph, self._live)

    @cached_property
    def _paths(self) -> list[int]:
        return gradient_paths(self._pure)

    @cached_property
    def _differentiable_inputs(self) -> list[int]:
        positions = range(len(self._pure.inputs))
        return [index for index in positions if any(path >> index & 1 for path in self._paths)]

    @cached_property
    def _volatile_inputs(self) -> list[int]:
        inputs = self.graph.inputs
        tensors = [index for index, given in enumerate(inputs) if isinstance(given, Tensor)]
        return tensors + [
            i for i, name in enumerate(self._live, len(inputs)) if name in self._updated
        ]

    @cached_property
    def _is_random(self) -> bool:
        return any(node.has_effects for node in self.graph.nodes())
