"""From a GraphLayer to a `torch.fx.GraphModule`."""

import importlib.util
from typing import Any

from paddlefx.frontend.fx.graph_layer import GraphLayer


def to_torch_fx(graph_layer: GraphLayer) -> Any:
    """A PyTorch module that computes the same, with copies of the weights."""
    if not isinstance(graph_layer, GraphLayer):
        raise TypeError("to_torch_fx takes what symbolic_trace returns")
    if importlib.util.find_spec("torch") is None:
        raise ImportError("to_torch_fx needs PyTorch: pip install torch")
    from paddlefx.frontend.fx.to_torch.conversion import Conversion

    return Conversion(graph_layer).graph_module()
