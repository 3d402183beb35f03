"""An FX graph: a list of nodes, each of which may use those before it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from paddlefx.frontend.fx.checks import GraphError
from paddlefx.frontend.fx.codegen import PythonCode, generate
from paddlefx.frontend.fx.naming import Namespace, qualified_name
from paddlefx.frontend.fx.node import (
    OPS,
    Node,
    Target,
    map_aggregate,
    map_arg,
    target_name,
)

if TYPE_CHECKING:
    from paddlefx.frontend.fx.graph_layer import GraphLayer


class Nodes:
    """A live view of a graph's nodes. They may be added and erased while it is iterated."""

    def __init__(self, ends: Node) -> None:
        self._ends = ends

    def __iter__(self) -> Iterator[Node]:
        return self._walk("next")

    def __reversed__(self) -> Iterator[Node]:
        return self._walk("prev")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int) -> Node:
        return list(self)[index]

    def _walk(self, link: str) -> Iterator[Node]:
        node = self._ends
        while (node := getattr(node, link)) is not self._ends:
            if not node._is_erased:
                yield node


class Graph:
    def __init__(self) -> None:
        self._owners: weakref.WeakSet[GraphLayer] = weakref.WeakSet()
        self._ends = Node(self, "", "ends", "", (), {})
        self._names = Namespace()
        self._anchor: tuple[Node, bool] | None = None
        self._modes: dict[str, bool] = {}
        """The `training` flags that the traced code branched on, by layer path."""

    @property
    def nodes(self) -> Nodes:
        return Nodes(self._ends)

    def create_node(
        self,
        op: str,
        target: Target = None,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
        name: str | None = None,
    ) -> Node:
        """Add a node at the insertion point: by default the end, but before any output."""
        op = "get_param" if op == "get_attr" else op
        if op not in OPS:
            raise GraphError(f"a node's op is one of {', '.join(OPS)}, not {op!r}")
        name = self._names.create(name or target_name(target or op), op == "placeholder")
        node = Node(self, name, op, target, args or (), kwargs or {})
        if self._anchor is None:
            last = self._ends.prev
            (last if last.op == "output" and op != "output" else self._ends).prepend(node)
        elif self._anchor[1]:
            self._anchor[0].append(node)
            self._anchor = node, True
        else:
            self._anchor[0].prepend(node)
        return node

    def placeholder(self, name: str) -> Node:
        return self.create_node("placeholder", name)

    def get_param(self, target: str) -> Node:
        """Read a parameter, a buffer or any other attribute, by its dotted path."""
        return self.create_node("get_param", target)

    def call_module(
        self, target: str, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Node:
        return self.create_node("call_module", target, args, kwargs)

    def call_method(
        self, target: str, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Node:
        return self.create_node("call_method", target, args, kwargs)

    def call_function(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        return_type: object = None,
    ) -> Node:
        node = self.create_node("call_function", target, args, kwargs)
        node.meta |= {} if return_type is None else {"type": return_type}
        return node

    def output(self, result: Any) -> Node:
        return self.create_node("output", "output", (result,))

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Any] = lambda x: x) -> Node:
        """Copy a node of any graph into this one, with `arg_transform` applied to its inputs."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        copy = self.create_node(node.op, node.target, args, kwargs, node.name)
        copy.meta |= node.meta
        return copy

    def erase_node(self, to_erase: Node) -> None:
        if to_erase.graph is not self or to_erase._is_erased:
            raise GraphError(f"cannot erase {to_erase}: it is not in this graph")
        if to_erase.users:
            raise GraphError(f"cannot erase {to_erase}: {list(to_erase.users)} still use it")
        if self._anchor is not None and self._anchor[0] is to_erase:
            self._anchor = to_erase.next, False
        to_erase._unlink()
        to_erase._is_erased = True
        to_erase.args, to_erase.kwargs = (), {}

    def inserting_before(self, n: Node | None = None) -> AbstractContextManager[None]:
        """New nodes go before `n`, or at the start, in the order in which they are made."""
        return self._inserting((self._ends, True) if n is None else (n, False))

    def inserting_after(self, n: Node | None = None) -> AbstractContextManager[None]:
        """New nodes go after `n`, or at the end, in the order in which they are made."""
        return self._inserting(None if n is None else (n, True))

    @contextmanager
    def _inserting(self, anchor: tuple[Node, bool] | None) -> Iterator[None]:
        previous, self._anchor = self._anchor, anchor
        try:
            yield
        finally:
            self._anchor = previous

    def eliminate_dead_code(self) -> bool:
        """Erase the nodes that nothing needs, and say whether there were any."""
        count = len(self.nodes)
        for node in reversed(self.nodes):
            if not node.users and not node.is_impure():
                self.erase_node(node)
        return len(self.nodes) < count

    def lint(self) -> None:
        """Raise a GraphError that names the first node to break a rule."""
        seen: set[Node] = set()
        names: set[str] = set()
        for node in self.nodes:
            node._rewire()  # a list among its arguments may have been changed in place
            if fault := self._fault(node, seen, names):
                raise GraphError(f"the node {node} {fault}")
            seen.add(node)
            names.add(node.name)

    def _fault(self, node: Node, seen: set[Node], names: set[str]) -> str | None:
        for used in node.all_input_nodes:
            if used not in seen:
                is_here = used.graph is self and not used._is_erased
                return (
                    f"uses {used}, which {'comes after it' if is_here else 'is not in the graph'}"
                )
        if node.op not in OPS:
            return f"has the unknown op {node.op!r}"
        if node.name in names or not node.name.isidentifier():
            return "needs a name that is a Python identifier of its own"
        if node.prev.op == "output":
            return "comes after the output"
        if node.op == "call_function":
            return None if callable(node.target) else f"calls {node.target!r}, which is no function"
        if node.op != "output" and not isinstance(node.target, str):
            return f"needs a name as its target, not {node.target!r}"
        if node.op in ("call_method", "output") and not node.args:
            return "needs an argument"
        reads_layer = node.op in ("call_module", "get_param")
        if reads_layer and not all(owner._has(node.target) for owner in self._owners):
            return f"refers to {node.target!r}, which the layer does not have"
        return None

    def python_code(self, root_module: str = "self") -> PythonCode:
        """The source of a `forward` that does what the graph does, and its globals."""
        self.lint()
        return generate(self, root_module)

    def print_tabular(self, print_mode: str = "tabulate") -> None:
        """Print a row for each node: plain ("tabulate", "raw") or with borders ("rich")."""
        formats = {"tabulate": "simple", "raw": "plain", "rich": "rounded_outline"}
        if print_mode not in formats:
            raise ValueError(f"print_mode is one of {', '.join(formats)}, not {print_mode!r}")
        print(self._table(formats[print_mode]))

    def __str__(self) -> str:
        return self._table("simple")

    def _table(self, style: str) -> str:
        rows = [
            (n.op, n.name, qualified_name(n.target) or target_name(n.target), n.args, n.kwargs)
            for n in self.nodes
        ]
        headers = "opcode", "name", "target", "args", "kwargs"
        return tabulate(
            [list(map(str, row)) for row in rows], headers, style, disable_numparse=True
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Flat, so that copying or pickling a long graph does not recurse along it."""
        order = {node: _Reference(index) for index, node in enumerate(self.nodes)}
        rows = [
            (n.op, n.target, *map_arg((n.args, n.kwargs), order.__getitem__), n.name, n.meta)
            for n in order
        ]
        return _restore, (rows, self._modes)

    def __deepcopy__(self, _memo: object) -> Graph:
        """New nodes with the same targets and literals, some of which cannot be copied."""
        return _restore(*self.__reduce__()[1])

    def _changed(self) -> None:
        for owner in self._owners:
            owner._outdate()


class _Reference(int):
    """The position of a node in a flattened graph."""


def _restore(rows: list[tuple[Any, ...]], modes: dict[str, bool]) -> Graph:
    graph = Graph()
    graph._modes |= modes
    nodes: list[Node] = []
    for op, target, *arguments, name, meta in rows:
        args, kwargs = map_aggregate(arguments, lambda x: nodes[x] if type(x) is _Reference else x)
        nodes.append(graph.create_node(op, target, args, kwargs, name))
        nodes[-1].meta |= meta
    return graph
