"""A whole graph as a Paddle program."""

import functools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import paddle
from paddle import _C_ops
from paddlefx.lowering.kernels.calls import lacks_kernel
from paddlefx.lowering.kernels.pir_ops import Value, add_launch, add_parameter, dimensions
from paddlefx.lowering.kernels.program_calls import ProgramCalls, dimension_value, size_value
from paddlefx.lowering.kernels.selection import Selection, Target, select
from paddlefx.lowering.kernels.steps import weight_of
from paddlefx.paddle_dialect import DType, Graph, Node, Size, Tensor
from paddlefx.paddle_dialect.arguments import leaves
from paddlefx.paddle_dialect.errors import PaddlefxError
from paddlefx.paddle_dialect.sizes import Expr, Symbol
from paddlefx.paddle_dialect.weights import Weight

_BUILDING = threading.RLock()
"""Paddle adds ops at one insertion point, which all threads share."""


class NoProgramForm(PaddlefxError):
    """An op that eager Paddle can run, but that a program cannot hold."""


def select_for_program(graph: Graph, target: Target) -> Selection:
    def must_decompose(node: Node) -> bool:
        # Few of Paddle's ops take a size as a value, so those are brought down to the few that do.
        arguments = leaves(list(node.arguments.values()))
        has_size = node.op.is_composite and any(isinstance(leaf, Expr) for leaf in arguments)
        return has_size or lacks_kernel(node)

    return select(graph, target, must_decompose)


class Program:
    """Builds all but the ending, which differs between running a program and saving it."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.pir = paddle.pir.Program()
        self.input_names: list[str] = []
        self.weights: dict[str, Weight] = {}
        self.values: dict[Tensor, Value] = {}
        self._symbols: dict[Symbol, Callable[[], Value]] = {}
        self._calls = ProgramCalls()
        graph = selection.graph
        with self.building():
            for index, (name, given) in enumerate(
                zip(graph.input_names, graph.inputs, strict=True)
            ):
                self._add_input(self._unused(name or f"x{index}"), given)
            for node in graph.nodes():
                self._add_node(node)

    @contextmanager
    def building(self) -> Iterator[None]:
        with (
            _BUILDING,
            paddle.amp.auto_cast(False),
            paddle.base.framework._dygraph_guard(None),
            paddle.static.program_guard(self.pir),
        ):
            yield

    def add_weight(self, name: str, weight: Weight, like: Tensor) -> Value:
        name = self._unused(name)
        self.weights[name] = weight
        return add_parameter(self.pir.global_block(), name, like)

    def _unused(self, name: str) -> str:
        plain = re.sub(r"[^\w.]", "_", name, flags=re.ASCII)
        unique, number = plain, 0
        while unique in self.input_names or unique in self.weights:
            number += 1
            unique = f"{plain}.{number}"
        return unique

    def _add_input(self, name: str, given: Tensor | Size) -> None:
        self.input_names.append(name)
        like = given if isinstance(given, Tensor) else Tensor([], DType.INT64)
        value = paddle.static.data(name, dimensions(like), like.dtype.value)
        if isinstance(given, Tensor):
            self._define([given], [value])
        elif isinstance(given, Symbol):
            self._symbols.setdefault(given, lambda: value)

    def _add_node(self, node: Node) -> None:
        block = self.pir.global_block()
        if (weight := weight_of(node)) is not None:
            name = node.arguments.get("name", "constant")
            self._define(node.results, [self.add_weight(name, weight, node.result)])
        elif (launch := self.selection.launches.get(node)) is not None:
            named = self.selection.arguments(node)
            arguments = {name: self._argument(node, value) for name, value in named.items()}
            self._define(node.results, add_launch(block, launch, arguments, node.results))
        else:
            self._add_plain_op(node)

    def _add_plain_op(self, node: Node) -> None:
        try:
            arguments = [self._argument(node, value) for value in node.arguments.values()]
            results = self._calls.function(node)(*arguments)
            self._define(node.results, list(leaves(results)))
        except (TypeError, ValueError, KeyError, RuntimeError, NotImplementedError) as error:
            cause = str(error).strip().partition("\n")[0]
            message = f"a Paddle program cannot hold this {node.label}: {cause}"
            raise NoProgramForm(message, node.origin) from error

    def _argument(self, node: Node, value: object) -> Any:
        if isinstance(value, tuple):
            return [self._argument(node, item) for item in value]
        if isinstance(value, Tensor):
            return self.values[value]
        if isinstance(value, Expr):
            return size_value(value, self._symbols)
        return self._calls.literal(node, value)

    def _define(self, tensors: Sequence[Tensor], values: Sequence[Value]) -> None:
        for tensor, value in zip(tensors, values, strict=True):
            self.values[tensor] = value
            if value is None:
                continue
            # Paddle loses track of the sizes that stand beside a dynamic one.
            value.set_type(paddle.pir.create_shaped_type(value.type(), dimensions(tensor)))
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, Symbol) and size not in self._symbols:
                    read = functools.partial(dimension_value, value, axis)
                    self._symbols[size] = functools.cache(read)

    def own_results(self) -> list[Value]:
        """A value for each of the graph's results. Naming a value hides any other name it has."""
        values: list[Value] = []
        for result in self.selection.graph.results:
            value = self.values[result]
            is_named = value.get_defining_op().name() in ("pd_op.data", "builtin.parameter")
            is_repeated = any(value.is_same(earlier) for earlier in values)
            values.append(_C_ops.assign(value) if is_named or is_repeated else value)
        return values
