"""Functions and layers that look like the user's own, and pass each call to a handler."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

import paddle

Model = TypeVar("Model", bound=Callable[..., Any])
Handler = Callable[..., Any]
"""Takes the original, and then the arguments of a call."""

_PARTS = "_paddlefx_parts"


def wrap(model: Model, handler: Handler) -> Model:
    original, _ = unwrap(model)
    is_layer = isinstance(original, paddle.nn.Layer)
    return cast(Model, (_wrap_layer if is_layer else _wrap_function)(original, handler))


def unwrap(model: Callable[..., Any]) -> tuple[Callable[..., Any], Handler | None]:
    """Return the original behind a wrapper, and its handler. Anything else is its own original."""
    if isinstance(model, type) or not callable(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else repr(model)
        raise TypeError(f"expected a function or a layer, but got {what}")
    if isinstance(model, MethodType):
        function, handler = unwrap(model.__func__)
        return MethodType(function, model.__self__), handler
    original, handler = getattr(model, _PARTS, (model, None))
    # `functools.wraps` copies our attribute to the wrappers of others.
    is_ours = not isinstance(model, FunctionType) or original is vars(model).get("__wrapped__")
    return (original, handler) if is_ours else (model, None)


def _wrap_function(function: Callable[..., Any], handler: Handler) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return handler(function, *args, **kwargs)

    vars(wrapper)[_PARTS] = function, handler
    return wrapper


def _wrap_layer(layer: Any, handler: Handler) -> Any:
    """The wrapper is of a subclass, and its `__dict__` is the very one that the original has."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        original, handle = self._paddlefx_parts
        return handle(original, *args, **kwargs)

    @functools.wraps(type(layer).forward)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        original, handle = self._paddlefx_parts
        return handle(original.forward, *args, **kwargs)

    # paddle.Model counts a network's inputs by a means that does not follow `__wrapped__`.
    vars(forward)["__signature__"] = inspect.signature(type(layer).forward)

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        return wrap, self._paddlefx_parts

    base: Any = type(layer)
    members = {"__call__": call, "forward": forward, "__reduce_ex__": reduce}
    looks = {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    cls = type(base)(base.__name__, (base,), {"__slots__": (_PARTS,), **members, **looks})
    wrapper = object.__new__(cls)
    object.__setattr__(wrapper, "__dict__", vars(layer))
    object.__setattr__(wrapper, _PARTS, (layer, handler))
    return wrapper
