"""A back end of the user's own: `backend(graph_layer, example_inputs)` returns what is to run."""

from collections.abc import Callable, Sequence
from typing import Any

import paddle

from paddlefx._paddle.state import Updates
from paddlefx._runtime.writes import DeferredWrites, extract_writes
from paddlefx.frontend.fx.graph import Graph as FxGraph
from paddlefx.frontend.fx.graph_layer import GraphLayer
from paddlefx.frontend.fx.naming import Namespace
from paddlefx.frontend.fx.node import Node as FxNode
from paddlefx.frontend.fx.proxy import Proxy
from paddlefx.lowering.paddle.calls import Calls
from paddlefx.lowering.paddle.eager import weight_of
from paddlefx.lowering.paddle.graphs import replay, without_amp
from paddlefx.lowering.paddle.selection import select
from paddlefx.lowering.paddle.tensors import DeviceWeights, fresh, place_of
from paddlefx.paddle_dialect import Graph, Node, Size, Tensor, ops
from paddlefx.paddle_dialect.sizes.expressions import Expr, Symbol, source, symbols_of
from paddlefx.paddle_dialect.support.errors import BackendRaised, PaddlefxError
from paddlefx.paddle_dialect.support.interrupts import propagate_interrupt
from paddlefx.paddle_dialect.support.stats import COUNTERS

CallableBackend = Callable[[GraphLayer, list[Any]], Callable[..., Any]]

_MOST_SHAPES = 64


class CallableExecutable:
    """The back end gets the graph once for each set of input shapes, so it may assume them."""

    def __init__(self, graph: Graph, backend: CallableBackend) -> None:
        self._backend, self._updates = backend, Updates(graph)
        pure, writes = extract_writes(graph, is_differentiated=True)
        self._graph = select(pure, None).graph
        self._deferred = DeferredWrites(graph, writes, self._updates.commit)
        self._compiled: dict[object, tuple[Callable[..., Any], list[Any]]] = {}

    def __call__(self, *inputs: Any) -> list[Any]:
        return self._updates.versioning(self._run, inputs)

    def _run(self, *inputs: Any) -> list[Any]:
        tensors = [given for given in inputs if isinstance(given, paddle.Tensor)]
        key = tuple(tuple(x.shape) if isinstance(x, paddle.Tensor) else x for x in inputs)
        run, weights = self._compiled.get(key) or self._compile(key, inputs, tensors)
        try:
            with without_amp():
                returned = run(*tensors)
        except Exception as error:
            propagate_interrupt(error)
            replay(self._graph, inputs)  # raises if the graph itself refuses these inputs
            raise BackendRaised("the back end's function failed") from error
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        count = len(self._graph.results)
        if len(results) != count or not all(isinstance(r, paddle.Tensor) for r in results):
            raise PaddlefxError(
                f"the back end's function must return {count} tensors: {returned!r}"
            )
        COUNTERS.graph_runs += 1
        results = fresh(results, [*tensors, *weights])
        return self._deferred(inputs, self._updates.targets(inputs), results)

    def _compile(
        self, key: object, inputs: Sequence[Any], tensors: list[Any]
    ) -> tuple[Callable[..., Any], list[Any]]:
        layer = _Translation(self._graph, inputs).layer
        try:
            run = self._backend(layer, list(tensors))
        except Exception as error:
            propagate_interrupt(error)
            raise BackendRaised("the back end failed") from error
        if not callable(run):
            raise PaddlefxError(f"the back end must return a callable, not {run!r}")
        if len(self._compiled) >= _MOST_SHAPES:
            self._compiled.clear()
        self._compiled[key] = compiled = run, [*layer.parameters(), *layer.buffers()]
        return compiled


class _Translation:
    """A graph of the dialect as an FX graph of calls to Paddle's kernels."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        place = place_of(graph, inputs)
        self._calls, self._weights = Calls(place), DeviceWeights(place)
        self._graph = FxGraph()
        self.layer = GraphLayer(None, self._graph)
        self._names = Namespace(dir(self.layer))
        self._nodes: dict[Tensor, FxNode] = {}
        self._sizes: dict[Symbol, Any] = {}
        for name, given, real in zip(graph.input_names, graph.inputs, inputs, strict=True):
            if isinstance(given, Tensor):
                self._define(given, self._graph.placeholder(name or "x"), real.shape)
            elif isinstance(given, Symbol):
                self._sizes[given] = real
        for node in graph.nodes():
            self._translate(node)
        self._graph.output(tuple(self._nodes[result] for result in graph.results))

    def _translate(self, node: Node) -> None:
        last = self._graph._ends.prev
        if (weight := weight_of(node)) is not None:
            wish = node["name"] if node.op is ops.parameter else "constant"
            name = self.layer._attach(self._weights.tensor(weight), self._names.create(wish))
            made = self._graph.get_param(name)
        else:
            args = tuple(self._argument(node, value) for value in node.arguments.values())
            function = self._calls.function(node)
            made = self._graph.create_node("call_function", function, args, name=node.label)
        returns_one = node.op.annotations["return"] is Tensor
        for index, result in enumerate(node.results):
            value = made if returns_one else Proxy(made)[index].node
            self._define(result, value, Proxy(value).shape)
        while (last := last.next) is not self._graph._ends:
            last.meta |= {"layer": node.origin.layer, "origin": node.origin}

    def _define(self, tensor: Tensor, node: FxNode, shape: Any) -> None:
        self._nodes[tensor] = node
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, Symbol) and size not in self._sizes:
                self._sizes[size] = shape[axis]
        sizes = [self._size(size) for size in tensor.shape]
        node.meta["shape"] = [size if isinstance(size, int) else None for size in sizes]
        node.meta["dtype"] = getattr(paddle, tensor.dtype.value)

    def _size(self, size: Size) -> Any:
        """An integer or, where it depends on data, the node that computes it."""
        scope = {symbol.name: self._sizes[symbol] for symbol in symbols_of(size)}
        value = eval(source(size), {"min": _applying(min), "max": _applying(max)}, scope)
        return value.node if isinstance(value, Proxy) else value

    def _argument(self, node: Node, value: object) -> Any:
        if isinstance(value, tuple):
            return [self._argument(node, item) for item in value]
        if isinstance(value, Tensor):
            return self._nodes[value]
        return self._size(value) if isinstance(value, Expr) else self._calls.literal(node, value)


def _applying(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        proxies = [operand for operand in operands if isinstance(operand, Proxy)]
        return proxies[0]._record(function, *operands) if proxies else function(*operands)

    return apply
