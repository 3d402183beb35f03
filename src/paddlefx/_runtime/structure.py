"""The containers around a function's results, as a literal that a saved program can carry.

An integer stands for the output at that position. Anything else is a tuple that starts with
its kind: `("dict", ("a", 0), ("b", ("list", 1, ("value", None))))`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from paddlefx.paddle_dialect.support.errors import PaddlefxError

CONTAINERS = dict, list, tuple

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
    return [leaf for _, leaf in named_leaves(arguments, "")]


def named_leaves(argument: object, name: str) -> list[tuple[str, Any]]:
    """What is in nested containers, named as `export` names inputs: `batch_ids`, `states_0`."""
    if not isinstance(argument, CONTAINERS):
        return [(name, argument)]
    items = argument.items() if isinstance(argument, dict) else enumerate(argument)
    return [leaf for key, item in items for leaf in named_leaves(item, f"{name}_{key}")]


def ordered_leaves(argument: object, names: Sequence[str]) -> list[Any]:
    """The leaves of an argument that fills the first of the inputs `names`. Dicts go by key."""
    leaves = named_leaves(argument, "")
    if not leaves or not _holds_a_dict(argument):
        return [leaf for _, leaf in leaves]
    wanted = names[: len(leaves)]
    # The argument's own name is not known, and a saved model's inputs have no such prefix.
    for prefix in [
        "",
        *(name.removesuffix(path) + "_" for name in wanted[:1] for path, _ in leaves),
    ]:
        found = {prefix + path[1:]: leaf for path, leaf in leaves}
        if sorted(found) == sorted(wanted):
            return [found[name] for name in wanted]
    keys = ", ".join(path[1:] for path, _ in leaves)
    raise TypeError(f"the keys {keys} do not name the program's next inputs: {', '.join(names)}")


def _holds_a_dict(argument: object) -> bool:
    is_sequence = isinstance(argument, list | tuple) and any(map(_holds_a_dict, argument))
    return is_sequence or isinstance(argument, dict)
