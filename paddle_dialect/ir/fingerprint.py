"""A digest of a graph, by which to find what was compiled from it before."""

import hashlib

from paddlefx.paddle_dialect.ir.arguments import map_leaves
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.tensor import Tensor


def fingerprint(graph: Graph) -> bytes:
    """Covers the ops, types, origins and hints, but no weight's value. Faster than printing."""
    numbers: dict[object, int] = {}

    def spelled(leaf: object) -> object:
        if not isinstance(leaf, Tensor):
            return leaf
        return {numbers.setdefault(leaf, len(numbers)): leaf}

    parts: list[object] = [[(symbol, symbol.hint, symbol.least) for symbol in graph.sizes.symbols]]
    parts.append(map_leaves(spelled, graph.inputs))
    for node in graph.nodes():
        parts.append((node.op, node.origin, map_leaves(spelled, [*node.arguments.values()])))
        parts.append(map_leaves(spelled, node.results))
    parts.append(map_leaves(spelled, graph.results))
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).digest()
