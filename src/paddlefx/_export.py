"""`export`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from paddlefx._program import Program
from paddlefx._structure import describe
from paddlefx._wrappers import unwrap
from paddlefx.frontend.tracer import capture
from paddlefx.lowering.kernels import replay
from paddlefx.paddle_dialect import Module
from paddlefx.paddle_dialect.weights import Stored


def export(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """Trace one call as one graph, before any pass, with a copy of the weights.

    The tensors among the arguments become the program's inputs, with the shapes they have now.
    Other arguments are built in. The call is not run, and its effects on Python objects are not
    part of the program. A graph break raises.
    """
    graph, result, outputs = capture(unwrap(model)[0], args, kwargs, replay)
    for name in list(graph.weights):
        graph.weights[name] = Stored(np.array(graph.weights.array(name)))
    positions = {id(output): index for index, output in enumerate(outputs)}
    structure = describe(result, lambda leaf: positions.get(id(leaf)))
    if structure != 0:
        graph.marks.function["returns"] = structure
    return Program(Module([graph]))
