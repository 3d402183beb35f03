"""Runs an FX graph on PyTorch's proxies, with each call swapped for its PyTorch counterpart."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
import torch

from paddlefx.frontend.fx.checks import is_check
from paddlefx.frontend.fx.graph_layer import GraphLayer
from paddlefx.frontend.fx.interpreter import Args, Interpreter, Kwargs
from paddlefx.frontend.fx.naming import Namespace, qualified_name
from paddlefx.frontend.fx.node import Node, Target, map_aggregate, target_name
from paddlefx.frontend.fx.to_torch.functions import (
    ATTRIBUTES,
    FUNCTIONS,
    Unmapped,
    torch_dtype,
    torch_tensor,
)
from paddlefx.frontend.fx.to_torch.layers import COMPOSITES, MODULES
from paddlefx.paddle_dialect.support.errors import UNKNOWN_ORIGIN, PaddlefxError


class Conversion(Interpreter):
    def __init__(self, module: GraphLayer) -> None:
        super().__init__(module)
        self._graph = torch.fx.Graph()
        self._tracer = torch.fx.proxy.GraphAppendingTracer(self._graph)
        self._members: dict[str, Any] = {}
        self._names = Namespace(dir(torch.nn.Module()))
        self._converted: dict[int, str] = {}
        self._paths = {id(layer): path for path, layer in module.named_sublayers()}

    def graph_module(self) -> Any:
        self._graph.output(self._tracer.create_arg(self.run()))
        converted = torch.fx.GraphModule(self._members, self._graph)
        converted.training = self.module.training
        return converted

    def run_node(self, n: Node) -> Any:
        try:
            result = super().run_node(n)
        except Unmapped as error:
            message = f"{error} has no mapping to PyTorch (the node {n})"
            raise PaddlefxError(message, n.meta.get("origin", UNKNOWN_ORIGIN)) from None
        return result.detach() if n.meta.get("no_grad") and "call" in n.op else result

    def placeholder(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self._tracer.create_proxy("placeholder", target, args, {})

    def get_attr(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        value = self.fetch_attr(target)
        if not isinstance(value, paddle.Tensor):
            return value
        name = self._member(value, target, torch_tensor)
        return self._tracer.create_proxy("get_attr", name, (), {})

    def call_function(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        name, module = target_name(target), getattr(target, "__module__", None)
        if is_check(target):
            return None
        if target is getattr:
            return _call(ATTRIBUTES.get(args[1]), f"Tensor.{args[1]}", args[:1], {})
        if name in ("getitem", "setitem") and _steps_backwards(args[1]):
            raise Unmapped("a slice with a negative step")
        if module in ("_operator", "math", "builtins"):
            args = map_aggregate(args, _as_torch)
            return self._tracer.create_proxy("call_function", target, args, kwargs)
        dotted = qualified_name(target)
        mapping = (
            FUNCTIONS.get(dotted.rpartition(".")[2]) if dotted and "_C_ops" not in dotted else None
        )
        return _call(mapping and self._recording(mapping), dotted or name, args, kwargs)

    def call_method(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return _call(FUNCTIONS.get(target), f"Tensor.{target}", args, kwargs)

    def call_module(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self._apply(self.fetch_attr(target), *args, **kwargs)

    def _apply(self, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(layer)
        if layer._forward_pre_hooks or layer._forward_post_hooks:
            raise Unmapped(f"a {kind.__name__} with forward hooks")
        if kind not in MODULES:
            return _call(COMPOSITES.get(kind), kind.__name__, (self._apply, layer, *args), kwargs)
        if len(args) != 1 or kwargs:
            raise Unmapped(f"{kind.__name__} with these arguments")
        name = self._member(layer, self._paths[id(layer)], MODULES[kind])
        self._members[name].train(layer.training)
        return self._tracer.create_proxy("call_module", name, args, {})

    def _member(self, original: Any, path: str, convert: Callable[[Any], Any]) -> str:
        if id(original) not in self._converted:
            self._converted[id(original)] = name = self._names.create(path)
            self._members[name] = convert(original)
        return self._converted[id(original)]

    def _recording(self, mapping: Callable[..., Any]) -> Callable[..., Any]:
        """A tensor that is made from nothing has no proxy among its arguments to record it."""

        @functools.wraps(mapping)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = mapping(*args, **kwargs)
            if not isinstance(result, functools.partial):
                return result
            return self._tracer.create_proxy(
                "call_function", result.func, result.args, result.keywords
            )

        return call


def _call(mapping: Callable[..., Any] | None, name: str, args: Args, kwargs: Kwargs) -> Any:
    if mapping is None:
        raise Unmapped(name)
    kwargs = {key: value for key, value in kwargs.items() if key != "name"}
    args, kwargs = map_aggregate((args, kwargs), _as_torch)
    try:
        inspect.signature(mapping).bind(*args, **kwargs)
    except TypeError as error:
        raise Unmapped(f"{name} with these arguments ({error})") from None
    return mapping(*args, **kwargs)


def _steps_backwards(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(p, slice) and isinstance(p.step, int) and p.step < 0 for p in parts)


def _as_torch(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return torch_dtype(value) if isinstance(value, paddle.dtype) else value
