"""Running an FX graph node by node: on real values, or on proxies to make a new graph."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import paddle

from paddlefx.frontend.fx.checks import require_mode
from paddlefx.frontend.fx.graph import Graph
from paddlefx.frontend.fx.graph_layer import GraphLayer, fetch
from paddlefx.frontend.fx.interception import as_patched, wrap
from paddlefx.frontend.fx.node import Node, Target, map_aggregate, map_arg
from paddlefx.frontend.fx.proxy import Proxy
from paddlefx.frontend.fx.tracer import Tracer

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Interpreter:
    """Override `run_node` to see every node, or the method named after an op to see one kind."""

    _needs_traced_modes = True

    def __init__(self, module: GraphLayer) -> None:
        self.module = module
        self.env: dict[Node, Any] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self.module.graph.lint()
        if self._needs_traced_modes:
            for path, training in self.module.graph._modes.items():
                require_mode(fetch(self.module, path), training)
        self.env = {}
        self._positional: Iterator[Any] = iter(args)
        self._named = kwargs
        nodes = list(self.module.graph.nodes)
        names = [node.target for node in nodes if node.op == "placeholder"]
        if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
            raise TypeError(f"the graph takes the arguments {names}")
        last_user = {used: node for node in nodes for used in node.all_input_nodes}
        for node in nodes:
            try:
                with paddle.no_grad() if node.meta.get("no_grad") else nullcontext():
                    self.env[node] = self.run_node(node)
            except Exception as error:
                error.add_note(f"while running the node {node}, from {node.meta.get('origin')}")
                raise
            if node.op == "output":
                return self.env[node]
            for used in node.all_input_nodes:
                if last_user[used] is node:
                    del self.env[used]
        return None

    def run_node(self, n: Node) -> Any:
        method = self.get_attr if n.op == "get_param" else getattr(self, n.op)
        return method(self._target(n), *self.fetch_args_kwargs_from_env(n))

    def _target(self, n: Node) -> Target:
        return n.target

    def placeholder(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        for value in self._positional:
            return value
        if target not in self._named and not args:
            raise TypeError(f"the argument {target!r} is missing")
        return self._named[target] if target in self._named else args[0]

    def get_attr(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)

    def call_function(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return args[0]

    def fetch_attr(self, target: str) -> Any:
        return fetch(self.module, target)

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Kwargs]:
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        return map_arg(args, self.env.__getitem__)


class Transformer(Interpreter):
    """An interpreter whose values are proxies: what its methods do to them is the new graph."""

    _needs_traced_modes = False

    def __init__(self, module: GraphLayer) -> None:
        super().__init__(module)
        self.tracer = Tracer()

    def transform(self) -> GraphLayer:
        self.tracer._start(Graph(), self.module)
        self.tracer.graph._modes |= self.module.graph._modes
        with self.tracer._recording(self):
            result = self.tracer.create_arg(self.run())
        self.tracer.graph.output(result)
        return self.tracer._graph_layer()

    def run_node(self, n: Node) -> Any:
        last = self.tracer.graph._ends.prev
        result = super().run_node(n)
        while (last := last.next) is not self.tracer.graph._ends:
            last.meta |= {key: n.meta[key] for key in _INHERITED if key in n.meta}
        return result

    def _target(self, n: Node) -> Target:
        return as_patched(n.target)  # so that `target is paddle.add` holds in an override

    def placeholder(self, target: Target, args: Args, kwargs: Kwargs) -> Proxy:
        return self.tracer.create_proxy("placeholder", target, args)

    def get_attr(self, target: Target, args: Args, kwargs: Kwargs) -> Proxy:
        return self.tracer.get_param(target)

    def call_function(self, target: Target, args: Args, kwargs: Kwargs) -> Proxy:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Target, args: Args, kwargs: Kwargs) -> Proxy:
        return self.tracer.call_module(target, args, kwargs)


_INHERITED = ("layer", "origin", "keyword_only")


class _ShapeRecorder(Interpreter):
    _needs_traced_modes = False

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if isinstance(result, paddle.Tensor):
            n.meta |= {"shape": list(result.shape), "dtype": result.dtype}
        return result


def propagate_shapes(layer: GraphLayer, *args: Any, **kwargs: Any) -> None:
    """Run the graph, and note each tensor's "shape" and "dtype" in its node's `meta`.

    The inputs, the running statistics and the random stream are left as they were.
    """
    modes = {sublayer: sublayer.training for sublayer in layer.sublayers(include_self=True)}
    random_state = paddle.get_rng_state()
    try:
        layer.eval()
        with paddle.no_grad():
            args, kwargs = copied((args, kwargs))
            _ShapeRecorder(layer).run(*args, **kwargs)
    finally:
        paddle.set_rng_state(random_state)
        for sublayer, training in modes.items():
            sublayer.training = training


@wrap
def copied(value: Any) -> Any:
    """The value, with a copy of each tensor in it."""
    return map_aggregate(value, lambda x: x.clone() if isinstance(x, paddle.Tensor) else x)
