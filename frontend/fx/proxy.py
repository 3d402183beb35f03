"""The stand-in for a value while tracing: whatever is done to it becomes a node."""

from __future__ import annotations

import copy
import dis
import operator
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import paddle

from paddlefx.frontend.fx.codegen import BINARY, COMPARISONS, UNARY
from paddlefx.frontend.fx.node import Node
from paddlefx.paddle_dialect.support.errors import UNKNOWN_ORIGIN, Origin, PaddlefxError

if TYPE_CHECKING:
    from paddlefx.frontend.fx.tracer import Tracer

_OWN_FOLDER = str(Path(__file__).parent)
_LAYER_CLASS_FILE = paddle.nn.Layer.__init__.__code__.co_filename
_SPLITS = "split", "chunk", paddle.split, paddle.chunk

_UFUNCS = """add subtract multiply divide floor_divide remainder power matmul bitwise_and bitwise_or
bitwise_xor left_shift right_shift equal not_equal less less_equal greater greater_equal"""
_OPERATORS = {
    getattr(np, name): function
    for name, function in zip(_UFUNCS.split(), (*BINARY, *COMPARISONS), strict=True)
}


class TraceError(PaddlefxError, TypeError):
    """Code that a graph of calls cannot hold."""


def calling_line() -> Origin:
    """The line of the traced code that is running."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_OWN_FOLDER) and file != _LAYER_CLASS_FILE:
            return Origin(file, frame.f_lineno)
        frame = frame.f_back
    return UNKNOWN_ORIGIN


def refuse(what: str) -> NoReturn:
    raise TraceError(
        f"symbolic_trace cannot record {what}. Use paddlefx.compile, which takes any Python; or "
        "fix the value with concrete_args, or keep the code whole with paddlefx.wrap.",
        calling_line(),
    )


class Proxy:
    def __init__(self, node: Node, tracer: Tracer | None = None) -> None:
        """Without a tracer, new nodes go to the node's graph, at its insertion point."""
        from paddlefx.frontend.fx.tracer import Tracer  # which makes proxies

        vars(self).update(node=node, tracer=tracer or Tracer(node.graph))

    node: Node
    tracer: Tracer

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Proxy:
        """NumPy on a size, as in `np.sqrt(x.shape[-1])`; and `array * tensor` arrives here too."""
        function = _OPERATORS.get(ufunc, ufunc) if not kwargs else ufunc
        target = function if method == "__call__" else getattr(ufunc, method)
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", function, args, kwargs)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        refuse(f"a NumPy array made from the traced value {self.node}")

    def __repr__(self) -> str:
        return f"Proxy({self.node})"

    def __hash__(self) -> int:
        return id(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._record(setattr, self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs, "call")

    def __getitem__(self, index: Any) -> Proxy:
        return self._record(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._record(operator.setitem, self, index, value)

    def __abs__(self) -> Proxy:
        return self._record(abs, self)

    def __round__(self, *digits: int) -> Proxy:
        return self._record(round, self, *digits)

    def __divmod__(self, other: Any) -> Proxy:
        return self._record(divmod, self, other)

    def __copy__(self) -> Proxy:
        return self._record(copy.copy, self)

    def __deepcopy__(self, _memo: object) -> Proxy:
        return self._record(copy.deepcopy, self)

    def __iter__(self) -> Iterator[Proxy]:
        """`a, b = proxy` says how many items there are, and so do some calls."""
        frame = sys._getframe(1)
        steps = dis.get_instructions(frame.f_code)
        step = next((step for step in steps if step.offset == frame.f_lasti), None)
        count = step.argval if step and step.opname == "UNPACK_SEQUENCE" else _length(self.node)
        if count is None:
            refuse(f"a loop over the traced value {self.node}, or a * on it: its length is unknown")
        return iter([self[index] for index in range(count)])

    def __bool__(self) -> bool:
        refuse(f"a branch on the traced value {self.node}")

    def __len__(self) -> int:
        refuse(f"the length of the traced value {self.node}")

    def __index__(self) -> int:
        refuse(f"a Python number made from the traced value {self.node}")

    def _record(self, function: Callable[..., Any], *args: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", function, args)


def _length(node: Node) -> int | None:
    """How many items a split gives, or a slice such as `x.shape[-2:]`."""
    if any(user.writes() for user in node.users):
        return None
    if node.op in ("call_function", "call_method") and node.target in _SPLITS:
        match node.args[1:2] or [node.kwargs.get("num_or_sections", node.kwargs.get("chunks"))]:
            case [int(count)]:
                return count
            case [[*sections]]:
                return len(sections)
    match node.target is operator.getitem and node.args:
        case Node(args=[_, "shape"]) as shape, slice(step=None) as part if shape.target is getattr:
            # A shape that is too short for the slice raises when its items are read.
            match part.start or 0, part.stop:
                case int(start), None if start < 0:
                    return -start
                case int(start), int(stop) if (start < 0) == (stop < 0):
                    return max(stop - start, 0)
    return None


class _Attribute(Proxy):
    """`proxy.name`, which is a method if it is called, and a node of its own if it is used."""

    def __init__(self, owner: Proxy, name: str) -> None:
        vars(self).update(tracer=owner.tracer, _owner=owner, _name=name)

    def __getattr__(self, name: str) -> Any:
        if name != "node":
            return super().__getattr__(name)
        args = self._owner, self._name
        made = self.tracer.create_proxy("call_function", getattr, args, name=self._name)
        return vars(self).setdefault("node", made.node)

    def __hash__(self) -> int:
        refuse(f"a look-up by the traced value {self._owner.node}.{self._name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", self._name, (self._owner, *args), kwargs)


class Mode(Proxy):
    """A layer's `training` flag. As an argument it stays live; a branch on it is noted."""

    def __init__(self, tracer: Tracer, path: str, training: bool) -> None:
        vars(self).update(tracer=tracer, _path=path, _training=training)

    def __getattr__(self, name: str) -> Any:
        if name != "node":
            raise AttributeError(name)
        target = f"{self._path}.training".removeprefix(".")
        return vars(self).setdefault("node", self.tracer.get_param(target).node)

    def __bool__(self) -> bool:
        self.tracer.graph._modes[self._path] = self._training
        return bool(self._training)

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __ne__(self, other: object) -> bool:
        return bool(self) != other


def _add_operators() -> None:
    def method(function: Callable[..., Any], step: int) -> Callable[..., Proxy]:
        return lambda *operands: operands[0]._record(function, *operands[::step])

    for function in (*BINARY, *COMPARISONS, *UNARY):
        name = function.__name__.strip("_")
        setattr(Proxy, f"__{name}__", method(function, 1))
        if function in BINARY:
            setattr(Proxy, f"__r{name}__", method(function, -1))


_add_operators()
