"""An FX graph as a picture."""

import os
from pathlib import Path

import pydot

from paddlefx.frontend.fx.graph_layer import GraphLayer, fetch
from paddlefx.frontend.fx.node import Node, target_name
from paddlefx.paddle_dialect.support import writing
from paddlefx.paddle_dialect.support.errors import PaddlefxError
from paddlefx.paddle_dialect.support.file_kinds import Kind
from paddlefx.paddle_dialect.support.picture import Picture, describe_type

_KINDS = {"placeholder": "input", "get_param": "parameter", "output": "output"}


class FxGraphViewer:
    """Shows itself in a notebook. After `propagate_shapes`, each box has its shape."""

    def __init__(self, traced_layer: GraphLayer, model_name: str = "") -> None:
        self._picture = Picture(model_name)
        boxes: dict[Node, str] = {}
        for node in traced_layer.graph.nodes:
            boxes[node] = self._box(traced_layer, node)
            for used in node.all_input_nodes:
                self._picture.arrow(boxes[used], boxes[node])

    def get_graph_dot(self) -> pydot.Dot:
        return self._picture.dot

    def to_dot(self) -> str:
        return self._picture.to_dot()

    def to_svg(self) -> str:
        return self._picture.to_svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg or a .dot file."""
        render = {".svg": self.to_svg, ".dot": self.to_dot}.get(Path(path).suffix.lower())
        if render is None:
            raise PaddlefxError(f"cannot draw to {path}: the name must end in .svg or .dot")
        writing.write(Path(path), Kind.PICTURE, render())

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _box(self, layer: GraphLayer, node: Node) -> str:
        title, place = target_name(node.target), node.meta.get("layer", "")
        if node.op == "call_module":
            title, place = type(fetch(layer, node.target)).__name__, node.target
        details = [] if node.op in _KINDS else [place]
        if "shape" in node.meta:
            dtype = str(node.meta.get("dtype", "")).removeprefix("paddle.")
            details.append(describe_type(dtype, node.meta["shape"]))
        is_fused = title.lower().startswith(("fused", "fusion"))
        return self._picture.box(title, details, _KINDS.get(node.op, ""), is_fused)
