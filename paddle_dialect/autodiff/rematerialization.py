"""Rematerialization: which forward values to save, and which to recompute in the backward pass.

A value that follows by cheap ops from one other of its size has that one as its source. Values that
share a source cost one tensor between them. For a convolution, a batch norm and a relu, it is the
convolution's result.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor

# Not `assign`: users copy a tensor so that they may overwrite the original before backward.
_VIEWS = frozenset({ops.reshape, ops.transpose, ops.detach})
_ELEMENTWISE = frozenset(
    {
        *(ops.add, ops.subtract, ops.multiply, ops.divide, ops.scale, ops.cast, ops.expand),
        *(ops.maximum, ops.minimum, ops.clip, ops.relu, ops.abs, ops.where),
        *(ops.less_than, ops.less_equal, ops.greater_than, ops.greater_equal),
        *(ops.exp, ops.erf, ops.tanh, ops.sigmoid, ops.assign),
    }
)
_CHEAP = _VIEWS | _ELEMENTWISE
_WINDOWED = frozenset({ops.conv2d, ops.conv3d, ops.pool2d, ops.pool3d})


@dataclass
class Rematerialization:
    """The backward pass is `given` some values, and recomputes the rest by running `nodes`."""

    given: dict[Tensor, None] = field(default_factory=dict)
    nodes: set[Node] = field(default_factory=set)


def alias_chain(tensor: Tensor) -> list[Tensor]:
    """The tensor, its base if it is a view, that one's base, and so on."""
    chain = [tensor]
    while (producer := chain[-1].producer) is not None and producer.op in _VIEWS:
        chain.append(producer.operands[0])
    return chain


def from_borrowed(needed: Iterable[Tensor], borrowable: Collection[Tensor]) -> Rematerialization:
    """The plan for values that are views of tensors which the caller holds anyway."""
    plan = Rematerialization()
    for tensor in needed:
        for each in alias_chain(tensor):
            if each in borrowable:
                plan.given[each] = None
                break
            assert each.producer is not None
            plan.nodes.add(each.producer)
    return plan


class SavePolicy:
    def __init__(self, forward: Sequence[Node], updated: Collection[object]) -> None:
        self._forward = set(forward)
        self._free = {node for node in forward if _is_free(node, updated)}
        self._sources: dict[Tensor, Tensor | None] = {}
        self._images: set[Tensor] = set()
        for node in forward:
            self._sources |= {result: self._find_source(node, result) for result in node.results}
            if self._makes_images(node):
                self._images.add(node.result)

    def plan(self, needed: Sequence[Tensor]) -> Rematerialization:
        """The plan for values that only the backward pass keeps alive."""
        sharers = Counter(map(self._source, needed))
        plan = Rematerialization()
        pending = [(tensor, self._is_worth_saving(tensor, sharers)) for tensor in reversed(needed)]
        while pending:
            tensor, is_saved = pending.pop()
            node = tensor.producer
            if node is None or is_saved or self._source(tensor) is tensor:
                plan.given[tensor] = None
            elif node not in plan.nodes:
                plan.nodes.add(node)
                pending += [
                    (operand, operand.numel != tensor.numel and self._source(operand) is not None)
                    for operand in node.operands
                ]
        return plan

    def is_image(self, tensor: Tensor) -> bool:
        """Whether it is a channels-first image, which native code computes channels-last."""
        return tensor in self._images

    def _source(self, tensor: Tensor) -> Tensor | None:
        """None for a value that follows from smaller ones alone."""
        return self._sources.get(tensor, tensor)

    def _find_source(self, node: Node, result: Tensor) -> Tensor | None:
        if node in self._free:
            return None
        if node.op not in _CHEAP:
            return result
        peers = [operand for operand in node.operands if operand.numel == result.numel]
        sources = {self._source(peer) for peer in peers} - {None}
        return result if len(sources) > 1 else next(iter(sources), None)

    def _is_worth_saving(self, tensor: Tensor, sharers: Counter[Tensor | None]) -> bool:
        source = self._source(tensor)
        if source is None or sharers[source] > 1:
            return False
        return tensor.dtype.itemsize < source.dtype.itemsize or self._is_stored_anyway(tensor)

    def _is_stored_anyway(self, tensor: Tensor) -> bool:
        users = [user for t in alias_chain(tensor) for user in t.users if user in self._forward]
        return any(user.op not in _CHEAP for user in users)

    def _makes_images(self, node: Node) -> bool:
        if node.op in _WINDOWED:
            return str(node["data_format"]).startswith("NC")
        keeps_axes = node.op in _ELEMENTWISE or node.op in (ops.concat, ops.pad, ops.strided_slice)
        images = self._images.intersection(node.operands)
        return keeps_axes and any(image.ndim == node.result.ndim for image in images)


def _is_free(node: Node, updated: Collection[object]) -> bool:
    """Whether the backward pass can have its own copy of a node, at no cost."""
    if node.op is ops.parameter:
        return node["name"] not in updated
    return node.op in (ops.full, ops.constant)
