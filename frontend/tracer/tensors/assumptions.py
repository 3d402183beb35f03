"""All that a recording takes for granted about a call, as one generated function."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import paddle

from paddlefx.frontend.tracer.tensors.bindings import shares_memory
from paddlefx.frontend.tracer.tensors.tape import Tape, answer
from paddlefx.frontend.tracer.tensors.traced import ExternalTensor, TracedTensor
from paddlefx.paddle_dialect import Graph, Size, Tensor
from paddlefx.paddle_dialect.ir.weights import live_sources
from paddlefx.paddle_dialect.sizes.expressions import Symbol, source

_HAS_ONE_DEVICE = not (
    paddle.is_compiled_with_cuda()
    or paddle.is_compiled_with_xpu()
    or paddle.device.get_all_custom_device_type()
)


@dataclass
class CallInput:
    """One entry of a call's inputs: a tensor, or without one an integer."""

    name: str
    tensor: TracedTensor | None = None

    sizes: list[Size] = field(default_factory=list)
    """The tensor's dimensions or the integer, before anything was learnt about them."""

    value: Tensor | Size | None = None
    """The input of the graph, if there is one."""


class TensorGuards:
    """Holds no tensor of the caller's alive."""

    def __init__(self, tape: Tape, given: Sequence[CallInput], graph: Graph) -> None:
        self._namespace: dict[str, Any] = {"shares_memory": shares_memory, "answer": answer}
        self._lines: list[str] = []
        self._symbols: dict[Symbol, str] = {}
        for read, value in tape.settings.items():
            condition = f"{self._name(read)}() == {self._name(value)}"
            self._require(condition, f"Paddle's {read.__name__.strip('_')} is no longer {value}")
        for position, entry in enumerate(given):
            self._check_input(position, entry)
        externals = [tensor.external for tensor in tape.externals.values() if tensor.external]
        self._check_parameters(tape, graph, [each for each in externals if each.position is None])
        self._check_aliasing(tape, externals)
        self._check_sizes(tape)
        names = "".join(f"x{position}, " for position in range(len(given)))
        body = [f"[{names}] = inputs", *self._lines]
        exec("def mismatch(inputs):\n" + "".join(f"    {x}\n" for x in body), self._namespace)
        self.mismatch: Callable[[Sequence[object]], str | None] = self._namespace.pop("mismatch")

    def _name(self, value: object) -> str:
        """No text of the user's gets into the code."""
        name = f"c{len(self._namespace)}"
        self._namespace[name] = value
        return name

    def _require(self, condition: str, otherwise: str) -> None:
        self._lines.append(f"if not ({condition}): return {self._name(otherwise)}")

    def _reference(self, external: ExternalTensor) -> str:
        if external.position is None:
            return f"{self._name(weakref.ref(external.real))}()"
        return f"x{external.position}"

    def _check_input(self, position: int, entry: CallInput) -> None:
        x, name = f"x{position}", entry.name
        if entry.tensor is None:
            self._require(f"type({x}) is int", f"{name} is no longer an int")
            self._check_numbers(f"[{x}]", entry)
            return
        external = entry.tensor.external
        assert external is not None
        real = external.real
        if external.position != position:
            self._require(f"{x} is {self._reference(external)}", f"{name} is not {external.name}")
            return
        self._require(f"type({x}) is {self._name(type(real))}", f"{name} has another type")
        self._require(f"{x}.dtype is {self._name(real.dtype)}", f"{name} is not {real.dtype}")
        if not _HAS_ONE_DEVICE:
            self._require(f"{x}.place._equals({self._name(real.place)})", f"{name} has moved")
        self._check_queries(external, {"stop_gradient", *external.queries})
        if entry.value is not None:
            is_usable = "is_dense()" if 0 in real.shape else f"is_dense() and {x}._is_initialized()"
            self._require(f"{x}.{is_usable}", f"{name} is no longer a dense tensor")
            self._lines.append(f"shape = {x}.shape")
            self._require(f"len(shape) == {len(entry.sizes)}", f"{name} has another rank")
            self._check_numbers("shape", entry)

    def _check_numbers(self, numbers: str, entry: CallInput) -> None:
        targets, conditions = [], []
        for axis, size in enumerate(entry.sizes):
            if isinstance(size, Symbol):
                self._symbols[size] = f"{entry.name}.shape[{axis}]" if entry.tensor else entry.name
                targets.append(size.name)
            else:
                targets.append(f"n{axis}")
                conditions.append(f"n{axis} == {size}")
        self._lines.append(f"[{', '.join(targets)}] = {numbers}")
        if conditions:
            pattern = [size if isinstance(size, int) else -1 for size in entry.sizes]
            what = f"of shape {pattern}" if entry.tensor else pattern[0]
            self._require(" and ".join(conditions), f"{entry.name} is no longer {what}")

    def _check_queries(self, external: ExternalTensor, queries: set[str]) -> None:
        x = self._reference(external)
        for query in sorted(queries):
            read = f"{x}.{query}" if query == "stop_gradient" else f"answer({x}, {query!r})"
            expected = self._name(answer(external.real, query))
            self._require(f"{read} == {expected}", f"the {query} of {external.name} has changed")

    def _check_parameters(
        self, tape: Tape, graph: Graph, parameters: Sequence[ExternalTensor]
    ) -> None:
        always = {"stop_gradient"} if tape.tracks_gradients else set()
        weights = live_sources(graph.weights[name] for name in graph.weights)
        used = {id(weight.tensor) for weight in weights}
        for parameter in parameters:
            # The runtime watches the types of those that the graph reads.
            unwatched = set() if id(parameter.real) in used else {"shape", "dtype"}
            if queries := always | unwatched | parameter.queries:
                self._require(f"{self._reference(parameter)} is not None", "a parameter is gone")
                self._check_queries(parameter, queries)

    def _check_aliasing(self, tape: Tape, externals: Sequence[ExternalTensor]) -> None:
        inputs = [each for each in externals if each.position is not None]
        identities = ", ".join(f"id({self._reference(each)})" for each in inputs)
        if len(inputs) > 1:
            self._require(f"len({{{identities}}}) == {len(inputs)}", "two inputs are one tensor")
        if inputs and len(inputs) < len(externals):
            parameters = frozenset(id(each.real) for each in externals if each.position is None)
            condition = f"{self._name(parameters)}.isdisjoint([{identities}])"
            self._require(condition, "an input is one of the parameters")
        for written in tape.written:
            for other in inputs if written.position is None else externals:
                if other is not written:
                    pair = f"{self._reference(written)}, {self._reference(other)}"
                    reason = f"{written.name} shares memory with {other.name}"
                    self._require(f"not shares_memory({pair})", reason)

    def _check_sizes(self, tape: Tape) -> None:
        for guard in tape.graph.sizes.guards:
            described = source(guard.size, self._symbols.__getitem__)
            self._require(guard.source(), f"{described} {guard.relation} 0 no longer holds")
        for hypothesis in tape.hypotheses:
            values = ", ".join(symbol.name for symbol in hypothesis.symbols)
            reason = f"the results of {hypothesis.kernel} have other shapes"
            self._require(f"{self._name(hypothesis.holds)}({values})", reason)
