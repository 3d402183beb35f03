"""The table of callables that the tracer does not simply inline or run."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Concatenate, NamedTuple, TypeVar

from paddlefx.frontend.tracer.interpreter.values import Value, code_of

if TYPE_CHECKING:
    from paddlefx.frontend.tracer.trace import Trace

Model = Callable[Concatenate["Trace", ...], Value]
"""Takes the trace, then the callee's arguments. Returns the result, or a Frame that computes it."""

_M = TypeVar("_M", bound=Model)


class CallRule(NamedTuple):
    callee: Value
    model: Model
    settles: bool
    code: CodeType | None
    """That of a callee in Python. The model does not stand for any other."""


RULES: dict[int, CallRule] = {}
"""By the id of the callee, which need not be hashable."""


def model(*callees: Value, settles: bool = True) -> Callable[[_M], _M]:
    """Declare what calling `callees` means in a trace.

    Unless `settles` is false, no positional argument will be a LazyValue or a DynamicScalar.
    """

    def register(function: _M) -> _M:
        for callee in callees:
            RULES[id(callee)] = CallRule(callee, function, settles, code_of(callee))
        return function

    return register


def redirect(callee: Value, substitute: Value) -> None:
    """Trace a function written in Python in place of one written in C."""

    def begin(trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
        return trace.enter(substitute, args, kwargs)

    model(callee, settles=False)(begin)
