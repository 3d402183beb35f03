"""Functions and layers that look like the user's own, and pass each call to a handler."""

import copy
import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

import paddle
from paddle.base.dygraph.base import in_sot_simulation_mode, in_to_static_mode

from paddlefx.frontend.fx.active import ACTIVE
from paddlefx.frontend.tracer.builtins.models import model as declare_model

Model = TypeVar("Model", bound=Callable[..., Any])
Handler = Callable[..., Any]
"""Takes the original, and then the arguments of a call."""

_PARTS = "_paddlefx_parts"
_HOOK_SETTERS = ("register_forward_pre_hook", "register_forward_post_hook")


def wrap(model: Model, handler: Handler) -> Model:
    original, _ = unwrap(model)
    if isinstance(original, paddle.nn.Layer):
        return cast(Model, _new_layer(_layer_class(type(original), handler), original, handler))
    return cast(Model, _Function(original, handler))


def unwrap(model: Callable[..., Any]) -> tuple[Callable[..., Any], Handler | None]:
    """Return the original behind a wrapper, and its handler. Anything else is its own original."""
    if isinstance(model, type) or not callable(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else repr(model)
        raise TypeError(f"expected a function or a layer, but got {what}")
    if type(model) is MethodType:
        function, handler = unwrap(model.__func__)
        return MethodType(function, model.__self__), handler
    return getattr(model, _PARTS) if hasattr(type(model), _PARTS) else (model, None)


def _renewed(handler: Handler) -> Handler:
    """The handler for a copy, which has weights of its own and so shares no compiled graph."""
    if isinstance(handler, MethodType):
        return MethodType(handler.__func__, copy.copy(handler.__self__))
    return handler


def _is_traced_by_another() -> bool:
    """Then a wrapper steps aside, so that the other tracer sees the user's own code."""
    return bool(in_sot_simulation_mode() or in_to_static_mode() or ACTIVE.get() is not None)


declare_model(_is_traced_by_another)(lambda trace: False)


class _Function:
    """Stands for any callable but a layer. A real function could not say how it is copied."""

    __slots__ = (_PARTS, "__dict__", "__weakref__")
    _paddlefx_parts: tuple[Any, Handler]

    def __init__(self, original: Callable[..., Any], handler: Handler) -> None:
        self._paddlefx_parts = original, handler
        functools.update_wrapper(self, original, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        original, handle = self._paddlefx_parts
        if _is_traced_by_another():
            return original(*args, **kwargs)
        return handle(original, *args, **kwargs)

    def __get__(self, instance: object, _owner: type | None = None) -> Callable[..., Any]:
        is_method = instance is not None and inspect.isfunction(self._paddlefx_parts[0])
        return MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._paddlefx_parts[0], name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`paddle.jit.save`, for one, asks `inspect` whether it has a function or a method."""
        return type(self._paddlefx_parts[0])

    def __repr__(self) -> str:
        return repr(self._paddlefx_parts[0])

    def __copy__(self) -> object:
        return self._around(copy.copy(self._paddlefx_parts[0]))

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return self._around(copy.deepcopy(self._paddlefx_parts[0], memo))

    def _around(self, twin: Callable[..., Any]) -> object:
        original, handler = self._paddlefx_parts
        return self if twin is original else _Function(twin, _renewed(handler))

    def __reduce_ex__(self, _protocol: object) -> str | tuple[Any, ...]:
        """Used as a decorator, the wrapper has taken the name by which the original is pickled."""
        name = getattr(self, "__qualname__", "")
        try:
            is_named = operator.attrgetter(name)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            is_named = False
        return name if is_named else (type(self), self._paddlefx_parts)


class _Hook(_Function):
    """A hook that was put on a wrapper. It is given that, though it is the original that runs."""

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return _Hook(*copy.deepcopy(self._paddlefx_parts, memo))


def _call_hook(wrapper: object, hook: Callable[..., Any], _layer: object, *rest: Any) -> Any:
    return hook(wrapper, *rest)


def _new_layer(cls: type, original: Any, handler: Handler) -> Any:
    """The wrapper's `__dict__` is the very one that the original has."""
    wrapper: Any = object.__new__(cls)
    object.__setattr__(wrapper, "__dict__", vars(original))
    object.__setattr__(wrapper, _PARTS, (original, handler))
    return wrapper


def _layer_class(base: Any, handler: Handler) -> type:
    """A subclass that looks like `base`. Calling it makes a layer that is wrapped likewise."""
    blank = _renewed(handler)  # only the garbage collector frees a class, and what it holds

    def new(cls: type, /, *_args: Any, **_kwargs: Any) -> Any:
        return _new_layer(cls, object.__new__(base), _renewed(blank))

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_traced_by_another():
            return base.__call__(self, *args, **kwargs)
        original, handle = self._paddlefx_parts
        return handle(original, *args, **kwargs)

    def shallow_copy(self: Any) -> Any:
        return wrap(copy.copy(self._paddlefx_parts[0]), _renewed(blank))

    def deep_copy(self: Any, memo: dict[int, Any]) -> Any:
        twin = wrap(copy.deepcopy(self._paddlefx_parts[0], memo), _renewed(blank))
        return memo.setdefault(id(self), twin)  # the original's members may have led back here

    members = {
        "__slots__": (_PARTS,),
        "__class__": property(lambda _: base),  # `to_static` gives this to `super`
        "__new__": new,
        "__call__": call,
        "__copy__": shallow_copy,
        "__deepcopy__": deep_copy,
        "__reduce_ex__": lambda self, _protocol: (wrap, self._paddlefx_parts),
        **{name: _hook_setter(getattr(base, name)) for name in _HOOK_SETTERS},
        **{name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")},
    }
    if inspect.isfunction(base.forward):  # and not what `paddle.jit.to_static` made of one
        members["forward"] = _forward(base)
    return cast(type, type(base)(base.__name__, (base,), members))


def _forward(base: Any) -> Callable[..., Any]:
    @functools.wraps(base.forward)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_traced_by_another():
            return base.forward(self, *args, **kwargs)
        # Not `original.forward`, which may be a patch that calls this method.
        original, handle = self._paddlefx_parts
        return handle(base.forward, original, *args, **kwargs)

    # paddle.Model counts a network's inputs by a means that does not follow `__wrapped__`.
    vars(forward)["__signature__"] = inspect.signature(base.forward)
    return forward


def _hook_setter(register: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(register)
    def setter(self: Any, hook: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return register(self, _Hook(hook, functools.partial(_call_hook, self)), *args, **kwargs)

    return setter
