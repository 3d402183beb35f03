"""Declaring an op: one typed function gives its class, verifier, syntax and reference entry.

The signature is that of Paddle's kernel. Calling the op inside `Graph.building` emits it;
calling it anywhere else only checks the arguments and infers the results.
"""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, ParamSpec, Protocol, TypeAlias, TypeVar

from xdsl.ir import Operation
from xdsl.irdl import traits_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from paddlefx.paddle_dialect.ir.arguments import (
    Arguments,
    Converter,
    Mismatch,
    converter,
    leaves,
    mentions_tensor,
)
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.support.caching import cached_property
from paddlefx.paddle_dialect.support.errors import InvalidOp
from paddlefx.paddle_dialect.text.syntax import PaddleOperation

P = ParamSpec("P")
R = TypeVar("R", bound=Tensor | tuple[Tensor, ...])
AnyOp: TypeAlias = "Op[..., Any]"

OPS: dict[str, AnyOp] = {}
"""Every declared op, by its name without the dialect's prefix."""

DECLARED = "like"
"""An op whose result types cannot be inferred takes them in a keyword parameter of this name."""


class Emitter(Protocol):
    def emit(self, op: AnyOp, arguments: Arguments, inferred: list[Tensor]) -> list[Tensor]: ...


_emitter: ContextVar[Emitter | None] = ContextVar("emitter", default=None)


@contextmanager
def emitting(emitter: Emitter | None) -> Iterator[None]:
    """Send the ops that are called to `emitter`; with None they only infer their results."""
    token = _emitter.set(emitter)
    try:
        yield
    finally:
        _emitter.reset(token)


class Op(Generic[P, R]):
    def __init__(self, body: Callable[P, R], *, is_composite: bool) -> None:
        self.name = body.__name__.removesuffix("_")  # `max_` keeps Python's `max` usable
        self.body = body
        self.__doc__ = inspect.getdoc(body)
        self.is_composite = is_composite
        self.has_effects: Callable[[Arguments], bool] = lambda arguments: False
        self.traits: frozenset[Trait] = frozenset()
        self.signature = inspect.signature(body)
        self.declares_types = DECLARED in self.signature.parameters
        self.parameters = tuple(name for name in self.signature.parameters if name != DECLARED)
        OPS[self.name] = self

    def __repr__(self) -> str:
        return f"paddle.{self.name}"

    @cached_property
    def annotations(self) -> dict[str, Any]:
        return typing.get_type_hints(self.body)

    @cached_property
    def defaults(self) -> Arguments:
        return {
            name: self._converters[name](parameter.default)
            for name, parameter in self.signature.parameters.items()
            if parameter.default is not parameter.empty
        }

    @cached_property
    def positional(self) -> tuple[str, ...]:
        """The parameters that the text shows without their names."""
        if self.declares_types:
            return tuple(name for name in self.parameters if name not in self.defaults)
        return tuple(name for name in self.parameters if mentions_tensor(self.annotations[name]))

    @cached_property
    def operation_class(self) -> type[PaddleOperation]:
        members = {"name": repr(self), "definition": self, "traits": traits_def(DeclaredEffects())}
        return type(f"{self.name.title().replace('_', '')}Op", (PaddleOperation,), members)

    @cached_property
    def _converters(self) -> dict[str, Converter]:
        return {name: converter(self.annotations[name]) for name in self.signature.parameters}

    def bind(self, *args: object, **kwargs: object) -> Arguments:
        """Every argument by name, defaults included, checked and in canonical form."""
        given = dict(zip(self.parameters, args, strict=False))
        if len(args) > len(given) or not kwargs.keys() <= self._converters.keys() - given.keys():
            raise InvalidOp(f"{self} takes only {', '.join(self.parameters)}")
        given |= kwargs
        arguments: Arguments = {}
        for name, convert in self._converters.items():
            if name not in given and name not in self.defaults:
                raise InvalidOp(f"{self} needs '{name}'")
            try:
                arguments[name] = convert(given[name]) if name in given else self.defaults[name]
            except Mismatch:
                expected = spelling(self.annotations[name])
                raise InvalidOp(
                    f"{self}: '{name}' must be {expected}, not {given[name]!r}"
                ) from None
        return arguments

    def infer(self, arguments: Arguments) -> R:
        """Verify bound arguments, and return tensors of the results' types."""
        token = _emitter.set(None)
        try:
            return self.decompose(arguments)
        except InvalidOp as error:
            raise InvalidOp(f"{self}: {error.message}") from None
        finally:
            _emitter.reset(token)

    def decompose(self, arguments: Arguments) -> R:
        """Emit the plain ops that a composite op stands for."""
        body: Callable[..., R] = self.body
        return body(**arguments)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        arguments = self.bind(*args, **kwargs)
        inferred = self.infer(arguments)
        if (emitter := _emitter.get()) is None:
            return inferred
        results = emitter.emit(self, arguments, list(leaves(inferred)))
        return typing.cast(R, results[0] if isinstance(inferred, Tensor) else tuple(results))


def primitive(rule: Callable[P, R]) -> Op[P, R]:
    """Declare an op by the rule that checks its arguments and gives its results' types."""
    return Op(rule, is_composite=False)


def composite(decomposition: Callable[P, R]) -> Op[P, R]:
    """Declare an op by what it means in other ops, which also verifies and infers for it."""
    return Op(decomposition, is_composite=True)


def traits(*facts: Trait) -> Callable[[Op[P, R]], Op[P, R]]:
    """State what the tracer, the passes and the back ends cannot tell from an op's body."""

    def mark(op: Op[P, R]) -> Op[P, R]:
        op.traits = frozenset(facts)
        return op

    return mark


def effectful(
    when: Callable[[Arguments], bool] = lambda arguments: True,
) -> Callable[[Op[P, R]], Op[P, R]]:
    """Keep an op in order and out of folding, CSE and DCE, as a random draw must be."""

    def mark(op: Op[P, R]) -> Op[P, R]:
        op.has_effects = when
        return op

    return mark


class DeclaredEffects(MemoryEffect):
    """Tells xDSL's own passes what `effectful` declared."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        assert isinstance(op, PaddleOperation)
        arguments = op.definition.defaults | op.stored_arguments(lambda operand: operand)
        writes = op.definition.has_effects(arguments)
        return {EffectInstance(MemoryEffectKind.WRITE)} if writes else set()


def spelling(annotation: object) -> str:
    """An annotation as its declaration wrote it, without module paths."""
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"(?:[A-Za-z_]\w*\.)+(?=\w)", "", text).replace("int | Expr", "Size")
