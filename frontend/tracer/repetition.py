"""Tells whether two calls that were traced into one graph compute the same function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from paddlefx.frontend.tracer.guards.heap import SymbolicHeap
from paddlefx.paddle_dialect import Node, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import map_leaves
from paddlefx.paddle_dialect.ir.weights import Stored
from paddlefx.paddle_dialect.sizes.environment import hint_of
from paddlefx.paddle_dialect.sizes.expressions import Expr


@dataclass(frozen=True)
class TracedCall:
    inputs: Sequence[Tensor]
    results: Sequence[Tensor]


def are_the_same(first: TracedCall, second: TracedCall) -> bool:
    """By value numbering, so that a value which the first call cached counts as recomputed."""
    numbers: dict[object, int] = {}

    def numbered(call: TracedCall) -> list[int | None]:
        known = {given: -position for position, given in enumerate(call.inputs, 1)}
        for node in call.results[0].graph.nodes() if call.results else ():
            key = _key(node, known)
            for position, result in enumerate(node.results):
                known[result] = numbers.setdefault((key, position), len(numbers))
        return list(map(known.get, call.results))

    return numbered(first) == numbered(second)


def _key(node: Node, known: dict[Tensor, int]) -> object:
    weight = node.graph.weights[node["name"]] if node.op is ops.parameter else None
    if isinstance(weight, Stored):  # each trace of a large constant gives it a new name
        return weight.value.shape, weight.value.tobytes()

    def number(leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return "value", known.get(leaf)
        return hint_of(leaf) if isinstance(leaf, Expr) else leaf

    return node.op, repr(map_leaves(number, tuple(node.arguments.values())))


def changed_places(heap: SymbolicHeap) -> list[str]:
    """The names of the attributes, items and containers outside the trace that it has written."""

    def places() -> Iterator[str]:
        for external in heap.objects.values():
            keys = [effect.operands[0] for effect in external.effects if effect.operands]
            if external.prefix is not None and keys:
                yield from (f"{external.prefix}{key}" for key in keys)
            elif external.is_written:
                yield external.source.path

    return list(dict.fromkeys(places()))
