"""What tracing had to assume, as calls in the graph that raise where it does not hold."""

import dis
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import paddle

from paddlefx.paddle_dialect.support.errors import PaddlefxError


class GraphError(PaddlefxError, RuntimeError):
    """An edit, a graph or a call that breaks the rules of a graph."""


def require_mode(layer: Any, training: bool) -> None:
    if layer.training != training:
        mode = "train" if training else "eval"
        raise GraphError(f"this graph holds a branch taken in {mode} mode: trace the model again")


def require_concrete(value: object, traced: object, name: str) -> None:
    if value != traced:
        raise GraphError(f"this graph was traced with {name}={traced!r}, and got {value!r}")


def require_given(value: object, name: str) -> None:
    if value is None:
        raise GraphError(
            f"this graph holds the branch for a {name} that is not None: pass one, or trace the "
            f"model with concrete_args={{{name!r}: None}}"
        )


def require_answer(test: Callable[..., bool], value: object, asked: object, answer: bool) -> None:
    """`test(value, asked)` must be what it is for a tensor."""
    if not isinstance(value, paddle.Tensor | paddle.pir.Value) and test(value, asked) != answer:
        raise GraphError(
            f"tracing took a {type(value).__name__} for a tensor in {test.__name__}(..., {asked!r})"
            ": use paddlefx.compile, or keep that code whole with paddlefx.wrap"
        )


CHECKS = require_concrete, require_given, require_answer


def is_check(target: object) -> bool:
    return any(target is check for check in CHECKS)


def arguments_tested_for_none(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Any]:
    """Those of a call's arguments on which the function's own code branches with `is None`."""
    try:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        steps = dis.get_instructions(inspect.unwrap(function).__code__)
    except (AttributeError, TypeError, ValueError):
        return []
    tested = {
        _last_name(load.argval)
        for load, jump in itertools.pairwise(s for s in steps if s.opname != "EXTENDED_ARG")
        if ("LOAD_FAST" in load.opname or load.opname == "LOAD_DEREF")
        and jump.opname.endswith("_NONE")
    }
    return [value for name, value in given.items() if name in tested]


def _last_name(names: str | tuple[str, ...]) -> str:
    """Since Python 3.13, one instruction may name two variables."""
    return names if isinstance(names, str) else names[-1]
