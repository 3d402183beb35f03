"""A module of the dialect as a picture."""

from paddlefx.paddle_dialect import Graph, Module, Node, Tensor, ops
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS
from paddlefx.paddle_dialect.support.picture import Picture, describe_type


def draw(module: Module) -> Picture:
    """Weights are left out, so that the flow of activations stands out. Fused ops are bold."""
    picture = Picture()
    for graph in module.graphs:
        _draw_graph(picture, graph)
    return picture


def _draw_graph(picture: Picture, graph: Graph) -> None:
    boxes = {
        given: picture.box(name or "input", [_type(given)], "input")
        for name, given in zip(graph.input_names, graph.inputs, strict=True)
        if isinstance(given, Tensor)
    }
    for node in graph.nodes():
        if _is_weight(node) and not node.result.is_returned:
            continue
        is_fused = node.op in FUSIONS
        details = ["fused" * is_fused, node.origin.layer, *map(_type, node.results)]
        box = picture.box(node.label, details, is_fused=is_fused)
        for start in dict.fromkeys(boxes[t] for t in node.operands if t in boxes):
            picture.arrow(start, box)
        boxes |= dict.fromkeys(node.results, box)
    titles = ["output"] * len(graph.outputs) + [f"updates {state}" for state in graph.updates]
    for title, result in zip(titles, graph.results, strict=True):
        picture.arrow(boxes[result], picture.box(title, [], "output"))


def _is_weight(node: Node) -> bool:
    return node.op in (ops.parameter, ops.constant)


def _type(tensor: Tensor) -> str:
    return describe_type(tensor.dtype.value, tensor.shape)
