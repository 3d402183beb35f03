"""The state of a match in progress, and the facts about graphs that matching rests on."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any, NamedTuple

from xdsl.ir import Operation

from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor


class Match(NamedTuple):
    """What a pattern has found so far. Each step makes a new one, so backtracking is free."""

    captures: Mapping[str, Any] = {}
    consumed: tuple[Node, ...] = ()
    """The nodes that the rewrite would fuse away."""
    objection: str = ""
    """Why the match is refused. Matching continues, so that near matches can be reported."""

    def capturing(self, captures: Mapping[str, Any]) -> Match:
        return Match({**self.captures, **captures}, self.consumed, self.objection)

    def consuming(self, nodes: Iterable[Node]) -> Match:
        return Match(self.captures, (*self.consumed, *nodes), self.objection)

    def objecting(self, reason: str) -> Match:
        return Match(self.captures, self.consumed, self.objection or reason)

    def absorbing(self, inner: Match) -> Match:
        """Take over the nodes and the objection of a match that had variables of its own."""
        return self.consuming(inner.consumed).objecting(inner.objection)


def is_identity(node: Node) -> bool:
    """Whether the node returns its first operand unchanged."""
    match node.op.name:
        case "assign":
            return True
        case "cast":
            return node.operands[0].dtype == node.result.dtype
        case "dropout":
            return bool(node["is_test"] and node["mode"] == "upscale_in_train")
        case _:
            return False


def behind_identities(tensor: Tensor) -> tuple[Tensor, list[Node]]:
    """The tensor that this one merely repeats, and the nodes in between."""
    between = []
    while (node := tensor.producer) and tensor is node.result and is_identity(node):
        between.append(node)
        tensor = node.operands[0]
    return tensor, between


def escape(nodes: Iterable[Node], inside: Container[Operation], spared: Collection[Tensor]) -> str:
    """Why `nodes` cannot be fused away, when only the users `inside` go with them; else ""."""
    for node in nodes:
        if node.has_effects:
            return f"{node.op} has effects"
        for result in node.results:
            if result not in spared and any(u.operation not in inside for u in result.value.uses):
                return f"a result of {node.op} is used elsewhere"
    return ""
