"""Finding the nodes on which some tensors depend, and copying nodes into a graph of their own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.interpret import Values, add_input_like, transcribe
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.sizes.expressions import Size, Symbol

Dependencies: TypeAlias = Callable[[Node], Iterable[Tensor]]


class BackwardSlice(NamedTuple):
    inputs: list[Tensor]
    """The tensors at which the slice was cut off, from left to right."""

    nodes: list[Node]
    """Each comes after those on which it depends."""


def backward_slice(
    roots: Iterable[Tensor],
    stops_at: Callable[[Tensor], bool],
    dependencies: Dependencies = lambda node: node.operands,
) -> BackwardSlice:
    """What computes `roots` from the graph's inputs and the tensors that `stops_at` accepts."""
    found = list(_walk(roots, stops_at, dependencies))
    inputs = [each for each in found if isinstance(each, Tensor)]
    return BackwardSlice(inputs, [each for each in found if isinstance(each, Node)])


def closed_slice(root: Tensor, may_use: Callable[[Node], bool]) -> list[Node] | None:
    """The nodes that compute a tensor from nothing. None if it needs an input or a refused node."""

    def is_refused(tensor: Tensor) -> bool:
        return tensor.producer is None or not may_use(tensor.producer)

    nodes = []
    # A last operand is often a weight, which ends the search at once.
    for each in _walk([root], is_refused, lambda node: reversed(node.operands)):
        if isinstance(each, Tensor):
            return None
        nodes.append(each)
    return nodes


def _walk(
    roots: Iterable[Tensor], stops_at: Callable[[Tensor], bool], dependencies: Dependencies
) -> Iterator[Node | Tensor]:
    """Depth first, without recursion: each input when it is met, and each node in postorder."""
    seen: set[Node | Tensor] = set()
    pending: list[Node | Tensor] = [*reversed(list(roots))]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
        elif item.producer is None or stops_at(item):
            if item not in seen:
                seen.add(item)
                yield item
        elif item.producer not in seen:
            seen.add(item.producer)
            pending += [item.producer, *reversed(list(dependencies(item.producer)))]


def extract(
    target: Graph,
    inputs: Sequence[Tensor | Size],
    nodes: Iterable[Node],
    outputs: Iterable[Tensor],
    *,
    input_types: Sequence[Tensor] | None = None,
    bindings: Mapping[Symbol, Size] | None = None,
) -> Graph:
    """Make the empty graph `target` compute `outputs` from `inputs`, by copies of `nodes`.

    `input_types` and `bindings` specialize the copy to other shapes.
    """
    values: Values[Tensor] = Values()
    values.symbols.update(bindings or {})
    values.assign(inputs, [add_input_like(target, like) for like in input_types or inputs])
    transcribe(target, nodes, values)
    target.set_outputs([values[output] for output in outputs])
    return target
