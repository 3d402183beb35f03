"""A layer whose `forward` is generated from an FX graph."""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Callable
from typing import Any, Self

import paddle

from paddlefx.frontend.fx.checks import GraphError
from paddlefx.frontend.fx.graph import Graph

_TABLES = ("_sub_layers", "_parameters", "_buffers")
_MISSING = object()
_serial = itertools.count()


class GraphLayer(paddle.nn.Layer):  # type: ignore[misc]
    """Shares the sublayers and weights of `root`, under the same names, and follows every edit."""

    _graph: Graph

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # Paddle and our tracer look for `forward` on the class, so each instance gets its own.
        own = type(cls.__name__, (cls,), {"__module__": cls.__module__})
        instance: Self = object.__new__(own)
        return instance

    def __init__(self, root: Any, graph: Graph | GraphLayer) -> None:
        super().__init__()
        if isinstance(root, paddle.nn.Layer):
            self._adopt(root)
        if isinstance(graph, GraphLayer):  # what `Tracer.trace` returns
            self._adopt(graph)
            graph = graph.graph
        for node in graph.nodes:
            if node.op in ("call_module", "get_param"):
                self._own_path(root, node.target)
        self._follow(graph)

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        self._graph._owners.discard(self)
        self._follow(graph)

    def _follow(self, graph: Graph) -> None:
        self._graph = graph
        graph._owners.add(self)
        self._outdate()

    @property
    def src(self) -> str:
        return self.get_source()

    def get_source(self, update: bool = True) -> str:
        """The source of `forward`: as the graph now stands, or else as it was last generated."""
        if update or "_source" not in vars(self):
            self.recompile()
        return self._source

    def recompile(self) -> None:
        """Generate `forward` now. That happens by itself when it is next needed after an edit."""
        self._source, namespace = self._graph.python_code("self")
        file = f"<paddlefx forward {next(_serial)}>"
        # With no time stamp, linecache keeps the text for tracebacks and for `inspect`.
        linecache.cache[file] = len(self._source), None, self._source.splitlines(True), file
        namespace["__name__"] = __name__
        exec(compile(self._source, file, "exec"), namespace)
        forward = namespace.pop("forward")
        weakref.finalize(forward, linecache.cache.pop, file, None)
        type(self).forward = forward

    def delete_unused_layers(self) -> None:
        """Drop the sublayers, parameters and buffers that the graph does not refer to."""
        targets = {n.target for n in self._graph.nodes if n.op in ("call_module", "get_param")}
        _prune(self, "", targets | {f"{path}.training" for path in self._graph._modes})

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "_source"}
        return _blank, (type(self).__base__,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._follow(self._graph)

    def _outdate(self) -> None:
        if not isinstance(vars(type(self)).get("forward"), _Outdated):
            type(self).forward = _Outdated(self)

    def _has(self, path: str) -> bool:
        try:
            fetch(self, path)
        except GraphError:
            return False
        return True

    def _names(self, path: str) -> list[str]:
        return _names(self, path)

    def _works_in_place(self, path: str) -> bool:
        settings = vars(fetch(self, path)) if self._has(path) else {}
        return bool(settings.get("inplace") or settings.get("_inplace"))

    def _attach(self, member: Any, name: str | None = None) -> str:
        """The path of a layer or a tensor, which is added if the layer does not hold it yet."""
        held = (*self.named_sublayers(), *self.named_parameters(), *self.named_buffers())
        if name is None and (paths := [path for path, other in held if other is member]):
            return str(paths[0])
        name = name or unused_name(member, self._has)
        if isinstance(member, paddle.nn.Layer | paddle.base.framework.EagerParamBase):
            setattr(self, name, member)
        else:
            self.register_buffer(name, member, persistable=False)
        return name

    def _adopt(self, root: Any) -> None:
        for table in _TABLES:
            for name, member in getattr(root, table).items():
                getattr(self, table).setdefault(name, member)
        self._non_persistable_buffer_names_set |= root._non_persistable_buffer_names_set
        self.training = root.training

    def _own_path(self, root: Any, path: str) -> None:
        """Take copies of the containers on the way, so that edits to them leave `root` alone."""
        owner, parts = self, _names(self if self._has(path) else root, path)
        if not self._has(parts[0]):
            setattr(self, parts[0], fetch(root, parts[0]))
        for part in parts[:-1]:
            child = owner._sub_layers.get(part)
            if child is None:
                return
            if vars(child).get("_copied_for") != id(self):
                owner._sub_layers[part] = child = _shallow_copy(child)
                vars(child)["_copied_for"] = id(self)
            owner = child


def unused_name(member: object, is_taken: Callable[[str], bool]) -> str:
    kind = type(member).__name__.lower() if isinstance(member, paddle.nn.Layer) else "tensor"
    names = (f"{kind}_{number}" for number in itertools.count())
    return next(name for name in names if not is_taken(name))


def _blank(cls: type[GraphLayer]) -> GraphLayer:
    return cls.__new__(cls)


class _Outdated:
    """Stands for `forward` between an edit and its next use."""

    def __init__(self, layer: GraphLayer) -> None:
        self._layer = layer

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._layer.recompile()
        return vars(type(self._layer))["forward"].__get__(instance, owner)


def _shallow_copy(layer: Any) -> Any:
    copy = object.__new__(type(layer))
    vars(copy).update(vars(layer), **{table: vars(layer)[table].copy() for table in _TABLES})
    return copy


def _prune(layer: Any, prefix: str, targets: set[str]) -> None:
    for table in _TABLES:
        members = getattr(layer, table)
        for name in [name for name in members if prefix + name not in targets]:
            inside = f"{prefix}{name}."
            if table == "_sub_layers" and any(target.startswith(inside) for target in targets):
                members[name] = _shallow_copy(members[name])
                _prune(members[name], inside, targets)
            else:
                del members[name]


def fetch(root: Any, path: str) -> Any:
    """What a dotted path names in a layer, or in a dict of layers and tensors."""
    found = root
    for name in _names(root, path):
        if (found := _member(found, name)) is _MISSING:
            raise GraphError(f"{type(root).__name__} has nothing at {path!r}")
    return found


def _names(root: Any, path: str) -> list[str]:
    """The steps of a dotted path. A layer's own name may hold dots too, as "v1.5" does."""
    parts = path.split(".") if path else []
    return _resolved(root, parts) or parts


def _resolved(owner: Any, parts: list[str]) -> list[str] | None:
    for count in range(1, len(parts) + 1):
        if (member := _member(owner, name := ".".join(parts[:count]))) is _MISSING:
            continue
        if (rest := _resolved(member, parts[count:])) is not None:
            return [name, *rest]
    return None if parts else []


def _member(owner: Any, name: str) -> Any:
    tables = [vars(owner)[t] for t in _TABLES] if isinstance(owner, paddle.nn.Layer) else []
    tables += [owner] if isinstance(owner, dict) else []
    table = next((table for table in tables if name in table), None)
    return getattr(owner, name, _MISSING) if table is None else table[name]
