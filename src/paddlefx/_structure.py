"""The containers around a function's results, as a literal that a saved program can carry.

An integer stands for the output at that position. Anything else is a tuple that starts with
its kind: `("dict", ("a", 0), ("b", ("list", 1, ("value", None))))`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from paddlefx.paddle_dialect.errors import PaddlefxError

_PLAIN = (type(None), bool, int, float, str)


def describe(result: object, position: Callable[[object], int | None]) -> Any:
    """`position` gives the output that a leaf is, or None. Records become tuples and dicts."""
    if (index := position(result)) is not None:
        return index
    if isinstance(result, _PLAIN):
        return "value", result
    if dataclasses.is_dataclass(result) and not isinstance(result, dict):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, dict) and all(isinstance(key, _PLAIN) for key in result):
        return "dict", *((key, describe(value, position)) for key, value in result.items())
    if isinstance(result, list | tuple):
        kind = "list" if isinstance(result, list) else "tuple"
        return kind, *(describe(item, position) for item in result)
    raise PaddlefxError(f"a program cannot return a {type(result).__name__}")


def assemble(structure: Any, outputs: Sequence[object]) -> Any:
    match structure:
        case int() if 0 <= structure < len(outputs):
            return outputs[structure]
        case "value", value:
            return value
        case "list", *items:
            return [assemble(item, outputs) for item in items]
        case "tuple", *items:
            return tuple(assemble(item, outputs) for item in items)
        case "dict", *pairs if all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            return {key: assemble(value, outputs) for key, value in pairs}
    raise PaddlefxError(f"paddle.returns holds {structure!r}, which describes no result")


def flatten(arguments: object) -> list[Any]:
    if isinstance(arguments, dict):
        return flatten(list(arguments.values()))
    if isinstance(arguments, list | tuple):
        return [leaf for item in arguments for leaf in flatten(item)]
    return [arguments]
