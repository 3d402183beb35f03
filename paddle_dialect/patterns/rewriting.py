"""Rules, and the two ways to sweep a graph with them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeAlias

from xdsl.ir import Operation
from xdsl.traits import is_side_effect_free

from paddlefx.paddle_dialect.ir.definition import AnyOp
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.patterns.language import Pattern
from paddlefx.paddle_dialect.patterns.match import Match, escape
from paddlefx.paddle_dialect.patterns.report import PassReport, Refusal
from paddlefx.paddle_dialect.support.errors import InvalidOp, Origin, Undecidable, require
from paddlefx.paddle_dialect.text.syntax import PaddleOperation

Result: TypeAlias = Tensor | Mapping[Tensor, Tensor]
"""What replaces the pattern's root, or each of several matched tensors, the root among them."""


@dataclass(frozen=True)
class Rule:
    name: str
    source: Pattern
    build: Callable[..., Result]


def rule(source: Pattern) -> Callable[[Callable[..., Result]], Rule]:
    """Declare a rule by the function that checks the captures and builds the result.

    A failed `require`, its own or that of an op which it calls, leaves the graph as it was.
    """
    return lambda build: Rule(build.__name__, source, build)


def fuse(graph: Graph, rules: Sequence[Rule], report: PassReport) -> None:
    """Sweep once from the outputs back, so that the match which reaches furthest wins."""
    index = _by_root(rules)
    for node in reversed(list(graph.nodes())):
        if node.op in index and not node.is_erased:
            _try_rules(node, index[node.op], report)


def simplify(graph: Graph, rules: Sequence[Rule], report: PassReport) -> None:
    """Sweep from the inputs on, and over whatever the rules make. The rules must terminate."""
    index = _by_root(rules)
    pending = list(graph.nodes())[::-1]
    while pending:
        node = pending.pop()
        if node.op in index and not node.is_erased:
            pending += reversed(_try_rules(node, index[node.op], report))


def erase_if_dead(nodes: Iterable[Node]) -> None:
    """Erase the nodes that nothing uses, and whatever only they used."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not node.is_erased and node.graph.is_dead(node):
            pending += [operand.producer for operand in node.operands if operand.producer]
            node.graph.erase(node)


def _by_root(rules: Sequence[Rule]) -> dict[AnyOp, list[Rule]]:
    index = defaultdict(list)
    for each in rules:
        for root in each.source.roots():
            index[root].append(each)
    return index


def _try_rules(root: Node, rules: Sequence[Rule], report: PassReport) -> list[Node]:
    """Apply the first rule that holds and return the new nodes, or note the nearest miss."""
    nearest, reach = None, 1  # One op alone is no near match.
    with root.graph.sizes.frozen():
        for each in rules:
            for match in each.source.matches(root.result, Match()):
                try:
                    require(not match.objection, match.objection)
                    made = _rewrite(root, each, match)
                except (InvalidOp, Undecidable) as error:
                    if len(match.consumed) > reach:
                        nearest = Refusal(each.name, root.origin, error.message)
                        reach = len(match.consumed)
                else:
                    report.fired[each.name] += 1
                    return made
    if nearest:
        report.refusals.append(nearest)
    return []


def _rewrite(root: Node, applied: Rule, match: Match) -> list[Node]:
    graph, last_old = root.graph, root.operation.prev_op
    try:
        with graph.building(_origin(root, match), before=root):
            result = applied.build(**match.captures)
        replacements = {root.result: result} if isinstance(result, Tensor) else result
        made = _operations_between(last_old, root.operation)
        _check(match, replacements, made)
        _sink_early_users(root, match, replacements, made)
    except (InvalidOp, Undecidable):
        for node in reversed(_nodes(graph, _operations_between(last_old, root.operation))):
            graph.erase(node)
        raise
    new_nodes = _nodes(graph, made)
    for old, new in replacements.items():
        graph.replace(old, new)
    erase_if_dead([*new_nodes, *(old.producer for old in replacements if old.producer)])
    return new_nodes


def _origin(root: Node, match: Match) -> Origin:
    """A fused op takes the location of its convolution or product, not of its epilogue."""
    products = [node.origin for node in match.consumed if _PRODUCT.search(node.op.name)]
    if len(set(products)) < 2:
        return products[0] if products else root.origin
    paths = zip(*(origin.layer.split(".") for origin in products), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, paths)]
    return replace(products[0], layer=".".join(shared)) if shared else products[0]


_PRODUCT = re.compile(r"conv|matmul|^fc$")


def _check(match: Match, replacements: Mapping[Tensor, Tensor], made: list[Operation]) -> None:
    inside = {*made, *(node.operation for node in match.consumed)}
    reason = escape(match.consumed, inside, replacements)
    require(not reason, reason)
    for old, new in replacements.items():
        is_circular = new is old or any(old.value in operation.operands for operation in made)
        require(not is_circular, "the result needs a value that it replaces")
        require(old.type == new.type, f"the result would be {new.type}, not {old.type}")


def _sink_early_users(
    root: Node, match: Match, replaced: Iterable[Tensor], made: list[Operation]
) -> None:
    """Move below the new ops whatever reads a replaced tensor from above them."""
    early = {old.producer.operation for old in replaced if old.producer not in (None, root)}
    if not early or not made:
        return
    above: list[Operation] = []
    for operation in _operations_before(made[0]):
        above.append(operation)
        early.discard(operation)
        if not early:
            break
    consumed = {node.operation for node in match.consumed}
    tainted = {old.value for old in replaced}
    movers = []
    for operation in reversed(above):
        if operation not in consumed and not tainted.isdisjoint(operation.operands):
            movers.append(operation)
            tainted.update(operation.results)
    needed = any(not tainted.isdisjoint(operation.operands) for operation in made)
    pinned = any(isinstance(o, PaddleOperation) and not is_side_effect_free(o) for o in movers)
    require(not needed and not pinned, "a result is needed before the fused op could run")
    for operation in movers:
        root.graph.block.detach_op(operation)
        root.graph.block.insert_op_before(operation, root.operation)


def _operations_before(anchor: Operation) -> Iterator[Operation]:
    operation = anchor.prev_op
    while operation is not None:
        yield operation
        operation = operation.prev_op


def _operations_between(first: Operation | None, last: Operation) -> list[Operation]:
    return list(takewhile(lambda found: found is not first, _operations_before(last)))[::-1]


def _nodes(graph: Graph, operations: Iterable[Operation]) -> list[Node]:
    """The nodes among these operations; the rest compute sizes."""
    firsts = [graph.tensor(o.results[0]) for o in operations if isinstance(o, PaddleOperation)]
    return [tensor.producer for tensor in firsts if tensor.producer]
