"""Sizes that an exported program leaves open, and what the traced code assumed of them.

A branch on a size is decided while tracing, so the program carries the answers as its mark
`paddle.assumes`, such as `["dim(0, 1) - 3 >= 0"]` of axis 1 of input 0, and checks each call.
"""

import re
from collections.abc import Sequence
from typing import Any

from paddlefx.paddle_dialect import Graph
from paddlefx.paddle_dialect.sizes.environment import simplify
from paddlefx.paddle_dialect.support.errors import InvalidOp, PaddlefxError

_DIMENSION = re.compile(r"dim\((\d+), (\d+)\)")
# The text may come from a file, and with these tokens it can do nothing but arithmetic.
_CONDITION = re.compile(r"(?:dim|min|max|//|[=!>]=|\*(?!\*)|[-+(), 0-9])+")


def note_assumptions(graph: Graph, places: Sequence[tuple[int, int]]) -> None:
    """`places` has the input and the axis of each symbol, in the order in which they were made."""
    symbols = dict(zip(graph.sizes.symbols, places, strict=False))
    for symbol, (index, axis) in symbols.items():
        if isinstance(size := simplify(symbol), int):
            advice = ": try an example in which it is larger" if size == 1 else ""
            name = f"{graph.input_names[index]}.shape[{axis}]"
            raise PaddlefxError(f"{name} cannot vary, as the code needs it to be {size}{advice}")
    conditions = (guard.source(lambda s: f"dim{symbols[s]}") for guard in graph.sizes.guards)
    graph.marks.function["assumes"] = tuple(conditions)


class Assumptions:
    def __init__(self, graph: Graph) -> None:
        self._names = graph.input_names
        conditions = graph.marks.function.get("assumes", ())
        if not isinstance(conditions, tuple):
            raise PaddlefxError(f"paddle.assumes must be a list, not {conditions!r}")
        self._conditions = {text: _compiled(text) for text in conditions}

    def check(self, inputs: Sequence[Any]) -> None:
        def dim(index: int, axis: int) -> Any:
            return inputs[index].shape[axis]

        scope = {"__builtins__": {}, "dim": dim, "min": min, "max": max}
        for text, code in self._conditions.items():
            try:
                holds = eval(code, scope)
            except (ArithmeticError, AttributeError, IndexError, TypeError):
                raise _malformed(text) from None
            if not holds:
                needs = _DIMENSION.sub(lambda d: f"{self._names[int(d[1])]}.shape[{d[2]}]", text)
                shapes = ", ".join(str(given.shape) for given in inputs)
                raise InvalidOp(f"the program was exported for {needs}, and got shapes {shapes}")


def _compiled(text: object) -> Any:
    if not isinstance(text, str) or not _CONDITION.fullmatch(text):
        raise _malformed(text)
    try:
        return compile(text, "<paddle.assumes>", "eval")
    except (SyntaxError, RecursionError, MemoryError):
        raise _malformed(text) from None


def _malformed(text: object) -> PaddlefxError:
    return PaddlefxError(f"paddle.assumes holds {text!r}, which is no condition on the inputs")
