"""Keys by which to find what was made before from the same ops."""

import hashlib
from collections.abc import Iterable, Sequence

from paddlefx.paddle_dialect.ir.arguments import map_leaves
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.sizes.expressions import Size


def fingerprint(graph: Graph) -> bytes:
    """Covers the ops, types, origins and hints, but no weight's value. Faster than printing."""
    nodes = list(graph.nodes())
    symbols = [(symbol, symbol.hint, symbol.least) for symbol in graph.sizes.symbols]
    origins = [node.origin for node in nodes]
    text = f"{symbols}{origins}{structural_key(graph.inputs, nodes, graph.results)}"
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()


def structural_key(
    inputs: Sequence[Tensor | Size], nodes: Iterable[Node], results: Sequence[Tensor]
) -> str:
    """Equal for subgraphs that compute the same, as those of a model's repeated layers do."""
    numbers: dict[object, int] = {}

    def spelled(leaf: object) -> object:
        if not isinstance(leaf, Tensor):
            return leaf
        return {numbers.setdefault(leaf, len(numbers)): leaf}

    parts: list[object] = [map_leaves(spelled, inputs)]
    for node in nodes:
        parts.append((node.op, map_leaves(spelled, [[*node.arguments.values()], node.results])))
    return repr([*parts, map_leaves(spelled, results)])
