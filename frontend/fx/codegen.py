"""An FX graph as the source of a readable Python function."""

from __future__ import annotations

import builtins
import dataclasses
import importlib
import keyword
import math
import operator
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import paddle

from paddlefx.frontend.fx.checks import require_mode
from paddlefx.frontend.fx.naming import Namespace, qualified_name
from paddlefx.frontend.fx.node import Node, target_name

if TYPE_CHECKING:
    from paddlefx.frontend.fx.graph import Graph

BINARY: dict[Callable[..., Any], str] = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
    operator.matmul: "@",
    operator.and_: "&",
    operator.or_: "|",
    operator.xor: "^",
    operator.lshift: "<<",
    operator.rshift: ">>",
}
COMPARISONS: dict[Callable[..., Any], str] = {
    operator.eq: "==",
    operator.ne: "!=",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
}
UNARY: dict[Callable[..., Any], str] = {operator.neg: "-", operator.pos: "+", operator.invert: "~"}

OWN_ATTRIBUTES = ("graph", "src")
"""A GraphLayer's own, which hide any sublayer of the same name."""


class PythonCode(NamedTuple):
    src: str
    globals: dict[str, Any]


def generate(graph: Graph, root: str) -> PythonCode:
    return _ForwardWriter(graph, root).code()


def _is_name(text: object) -> bool:
    if not isinstance(text, str) or not unicodedata.is_normalized("NFKC", text):
        return False  # Python would read it as another name
    return text.isidentifier() and not keyword.iskeyword(text)


class _ForwardWriter:
    def __init__(self, graph: Graph, root: str) -> None:
        self._graph = graph
        self._root = root
        self._names = Namespace([root, *(node.name for node in graph.nodes)])
        self._globals: dict[str, Any] = {}
        self._held: dict[int, str] = {}
        self._variables = {node.name for node in graph.nodes}

    def code(self) -> PythonCode:
        nodes = list(self._graph.nodes)
        last_user = {used: node for node in nodes for used in node.all_input_nodes}
        lines = [
            f"{self._hold(require_mode)}({self._path(path)}, {training})"
            for path, training in self._graph._modes.items()
        ]
        has_gradients = True
        for node in (node for node in nodes if node.op != "placeholder"):
            if has_gradients and node.meta.get("no_grad"):
                lines.append(f"with {self._module('paddle')}.no_grad():")
            has_gradients = not node.meta.get("no_grad")
            line = ("" if has_gradients else "    ") + self._statement(node)
            spent = [
                n.name
                for n in node.all_input_nodes
                if last_user[n] is node and n.op.startswith("call")
            ]
            if spent and node.op != "output":  # frees each activation as early as eager code does
                line += f";  {' = '.join(spent)} = None"
            lines.append(line)
        header = f"def forward({self._signature([n for n in nodes if n.op == 'placeholder'])}):"
        return PythonCode("\n    ".join([header, *(lines or ["pass"])]) + "\n", self._globals)

    def _signature(self, placeholders: list[Node]) -> str:
        parts, has_star = [self._root], False
        for index, node in enumerate(placeholders):
            stars = "*" * (len(node.target) - len(node.target.lstrip("*")))
            if node.meta.get("keyword_only") and not has_star:
                parts.append("*")
            has_star |= bool(stars or node.meta.get("keyword_only"))
            later = [n for n in placeholders[index:] if not n.meta.get("keyword_only")]
            is_optional = has_star or all(n.args or n.target.startswith("*") for n in later)
            default = f"={self._value(node.args[0])}" if node.args and is_optional else ""
            parts.append(stars + node.name + default)
        return ", ".join(parts)

    def _statement(self, node: Node) -> str:
        args = node.args
        if node.op == "output":
            return f"return {self._value(args[0])}"
        if node.target is operator.setitem and not node.users:
            return f"{self._operand(args[0])}[{self._index(args[1])}] = {self._value(args[2])}"
        expression = self._expression(node)
        return expression if node.is_impure() and not node.users else f"{node.name} = {expression}"

    def _expression(self, node: Node) -> str:
        target, args = node.target, node.args
        if node.op == "get_param":
            return self._path(target)
        if node.op == "call_module":
            return self._call(self._path(target), args, node.kwargs)
        if node.op == "call_method":
            return self._call(
                self._attribute(self._operand(args[0]), target), args[1:], node.kwargs
            )
        symbol = next((s for f, s in (BINARY | COMPARISONS | UNARY).items() if f is target), None)
        if symbol and len(args) == 2:
            return f"{self._operand(args[0])} {symbol} {self._operand(args[1])}"
        if symbol:
            return symbol + self._operand(args[0])
        if target is operator.getitem:
            return f"{self._operand(args[0])}[{self._index(args[1])}]"
        if target is getattr and len(args) == 2 and _is_name(args[1]):
            return self._attribute(self._operand(args[0]), args[1])
        return self._call(self._value(target), args, node.kwargs)

    def _call(self, function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        parts = [self._value(arg) for arg in args]
        for key, value in kwargs.items():
            parts.append(
                f"{key}={self._value(value)}" if _is_name(key) else f"**{self._value({key: value})}"
            )
        return f"{function}({', '.join(parts)})"

    def _path(self, path: str) -> str:
        text = self._root
        owner = next(iter(self._graph._owners), None)
        for part in filter(None, path.split(".") if owner is None else owner._names(path)):
            if text == self._root and part in OWN_ATTRIBUTES:
                text = f"{text}.__getattr__({part!r})"
            else:
                text = self._attribute(text, part)
        return text

    def _attribute(self, owner: str, name: str) -> str:
        return f"{owner}.{name}" if _is_name(name) else f"{self._value(getattr)}({owner}, {name!r})"

    def _operand(self, value: Any) -> str:
        text = self._value(value)
        return f"({text})" if text.startswith("-") else text

    def _index(self, index: Any, is_whole: bool = True) -> str:
        if type(index) is slice:
            ends = [index.start, index.stop] + ([] if index.step is None else [index.step])
            return ":".join("" if end is None else self._value(end) for end in ends)
        if is_whole and type(index) is tuple and len(index) > 1:
            return ", ".join(self._index(item, is_whole=False) for item in index)
        return self._value(index)

    def _value(self, value: Any) -> str:
        kind = type(value)
        if value is Ellipsis:
            return "..."
        if kind in (Node, type(None), bool, int, str, bytes):
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f"{self._value(float)}('{value}')"
        if kind is paddle.dtype and str(value).startswith("paddle."):
            return self._dotted(str(value))
        if dotted := qualified_name(value):
            return self._dotted(dotted)
        if callable(value) and getattr(builtins, name := target_name(value), None) is value:
            return self._hold(value) if name in self._variables else name
        return self._container(value) or self._hold(value)

    def _container(self, value: Any) -> str | None:
        kind = type(value)
        if dataclasses.is_dataclass(kind):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(kind) if f.init}
            return self._call(self._hold(kind), (), fields)
        if kind is slice:
            return self._call(self._value(slice), (value.start, value.stop, value.step), {})
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return self._call(self._hold(kind), value, {})
        if isinstance(value, dict):
            pairs = (f"{self._value(key)}: {self._value(item)}" for key, item in value.items())
            text = f"{{{', '.join(pairs)}}}"
        elif isinstance(value, tuple | list):
            text = ", ".join(map(self._value, value))
            text = f"({text}{',' * (len(value) == 1)})" if kind is tuple else f"[{text}]"
        else:
            return None
        return text if kind in (dict, tuple, list) else f"{self._hold(kind)}({text})"

    def _dotted(self, name: str) -> str:
        module, _, rest = name.partition(".")
        return f"{self._module(module)}.{rest}"

    def _module(self, name: str) -> str:
        module = importlib.import_module(name)
        if name in self._variables:
            return self._hold(module)
        self._globals[name] = module
        return name

    def _hold(self, value: object) -> str:
        """The name of a global that holds a value which has no literal."""
        if id(value) not in self._held:
            self._held[id(value)] = self._names.create(target_name(value))
            self._globals[self._held[id(value)]] = value
        return self._held[id(value)]
