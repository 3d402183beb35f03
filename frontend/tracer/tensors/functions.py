"""Functions of plain numbers whose results can stay symbolic."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from paddle.base import core

from paddlefx.frontend.tracer.tensors.breaks import GraphBreak
from paddlefx.frontend.tracer.tensors.numbers import (
    SymbolicFloat,
    SymbolicInt,
    size_of,
    specialize,
    type_of,
    wrap,
)
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes import expressions
from paddlefx.paddle_dialect.sizes.environment import broadcast
from paddlefx.paddle_dialect.support.interrupts import propagate_interrupt


def keeps_symbolic(fn: object) -> bool:
    """Whether to send a call to `Recorder.call` when one of its arguments holds a Symbolic."""
    return id(fn) in _RULES


def call_on_numbers(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = None if kwargs else _RULES[id(fn)](*args)
    if result is not None:
        return result
    args, kwargs = specialize((args, kwargs))
    try:
        return fn(*args, **kwargs)
    except Exception as error:
        propagate_interrupt(error)
        raise GraphBreak(f"{fn.__name__}() raises {type(error).__name__}", raises=True) from None


def _is_int(value: object) -> bool:
    return issubclass(type_of(value), int) and not isinstance(value, bool)


def _integers(values: object) -> list[Size] | None:
    if isinstance(values, list | tuple) and all(map(_is_int, values)):
        return [size_of(value) for value in values]
    return None


def _rounding(divide: Callable[[Size, Size], Size | None]) -> Callable[..., Any]:
    def rule(number: object, *digits: object) -> Any:
        if isinstance(number, SymbolicInt) and not digits:
            return wrap(size_of(number))
        if isinstance(number, SymbolicFloat) and not digits:
            quotient = divide(*number.sizes)
            return None if quotient is None else wrap(quotient)
        return None

    return rule


def _ceiling(numerator: Size, denominator: Size) -> Size:
    return -(-numerator // denominator)


def _truncated(numerator: Size, denominator: Size) -> Size:
    return numerator // denominator if numerator >= 0 else _ceiling(numerator, denominator)


def _nearest(numerator: Size, denominator: Size) -> Size:
    """Python rounds a half to the even neighbour."""
    above, period = 2 * numerator + denominator, 2 * denominator
    is_odd_tie = 1 - expressions.minimum((above - period) % (2 * period), 1)
    return above // period - is_odd_tie


def _float(number: object) -> Any:
    if isinstance(number, SymbolicInt):
        return SymbolicFloat(size_of(number), 1)
    return (
        SymbolicFloat(number.sizes[0], number.sizes[1])
        if isinstance(number, SymbolicFloat)
        else None
    )


def _numpy_rounding(divide: Callable[[Size, Size], Size]) -> Callable[..., Any]:
    """These give floats, and a negative number may round to -0.0."""

    def rule(number: object, *options: object) -> Any:
        if options or not isinstance(number, SymbolicFloat) or number < 0:
            return None
        return SymbolicFloat(divide(*number.sizes), 1, np.float64)

    return rule


def _extreme(choose: Callable[[Size, Size], Size]) -> Callable[..., Any]:
    def rule(*args: object) -> Any:
        values = _integers(args[0] if len(args) == 1 else args)
        return wrap(functools.reduce(choose, values)) if values else None

    return rule


def _product(python_type: type) -> Callable[..., Any]:
    def rule(values: object, *options: object) -> Any:
        factors = _integers(values)
        return wrap(expressions.product(factors), python_type) if factors and not options else None

    return rule


def _always(answer: object) -> Callable[..., Any]:
    return lambda number: answer if isinstance(number, SymbolicInt | SymbolicFloat) else None


def _broadcast_shape(*given: Iterable[object]) -> Any:
    shapes = [shape for shape in map(_integers, given) if shape is not None]
    return [wrap(size) for size in broadcast(*shapes)] if len(shapes) == len(given) else None


_FUNCTIONS: list[tuple[object, Callable[..., Any]]] = [
    (int, _rounding(_truncated)),
    (math.trunc, _rounding(_truncated)),
    (math.floor, _rounding(operator.floordiv)),
    (math.ceil, _rounding(_ceiling)),
    (round, _rounding(_nearest)),
    (np.floor, _numpy_rounding(operator.floordiv)),
    (np.ceil, _numpy_rounding(_ceiling)),
    (float, _float),
    (min, _extreme(expressions.minimum)),
    (max, _extreme(expressions.maximum)),
    (math.prod, _product(int)),
    (np.prod, _product(np.int64)),
    (math.isfinite, _always(True)),
    (math.isnan, _always(False)),
    (math.isinf, _always(False)),
    (np.isfinite, _always(np.True_)),
    (core.broadcast_shape, _broadcast_shape),
]
_RULES = {id(fn): rule for fn, rule in _FUNCTIONS}
