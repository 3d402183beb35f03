"""Source patterns. Each yields every way in which it matches a value, the best first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.arguments import Arguments, same_literal
from paddlefx.paddle_dialect.ir.definition import OPS, AnyOp
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.patterns.match import Match, behind_identities

_COMMUTATIVE = frozenset({ops.add, ops.multiply, ops.maximum, ops.minimum})


class Pattern(ABC):
    @abstractmethod
    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        """Extend `match` in each way that makes this pattern cover `value`."""

    def roots(self) -> frozenset[AnyOp]:
        """The ops that can have made a value which matches."""
        raise TypeError("a rule's pattern must start with an op, in each of its alternatives")

    def named(self, name: str) -> Pattern:
        """Also capture what matched."""
        return _Both(self, Capture(name))

    def where(self, holds: Callable[[Any], bool]) -> Pattern:
        """Match only such values. Unlike those that `require` refuses, others are no near match."""
        return _Both(self, _Where(holds))

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)

    def __add__(self, other: Pattern) -> OpPattern:
        return op.add(self, other)

    def __sub__(self, other: Pattern) -> OpPattern:
        return op.subtract(self, other)

    def __mul__(self, other: Pattern) -> OpPattern:
        return op.multiply(self, other)

    def __truediv__(self, other: Pattern) -> OpPattern:
        return op.divide(self, other)

    def __matmul__(self, other: Pattern) -> OpPattern:
        return op.matmul(self, other)


class Applied(Pattern):
    """A pattern with operands, which `optional` can skip."""

    @property
    @abstractmethod
    def first_operand(self) -> Pattern: ...


def match_all(pairs: Sequence[tuple[Pattern, Any]], match: Match) -> Iterator[Match]:
    if not pairs:
        yield match
        return
    pattern, value = pairs[0]
    for extended in pattern.matches(value, match):
        yield from match_all(pairs[1:], extended)


def best(matches: Iterator[Match]) -> Match | None:
    """The first match that has no objection, or else the first."""
    fallback = None
    for match in matches:
        if not match.objection:
            return match
        fallback = fallback or match
    return fallback


@dataclass(frozen=True)
class _Where(Pattern):
    holds: Callable[[Any], bool]

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        if self.holds(value):
            yield match


@dataclass(frozen=True)
class Capture(Pattern):
    """Captures a tensor or an attribute. Where a name recurs, so must its value."""

    name: str

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        if self.name not in match.captures:
            yield match.capturing({self.name: value})
            return
        known = match.captures[self.name]
        if isinstance(value, Tensor) and isinstance(known, Tensor):
            (first, before), (second, after) = behind_identities(known), behind_identities(value)
            if first is second:
                # Keep the copy that is defined earliest, which stays whatever is fused away.
                yield match.capturing({self.name: first}) if before != after else match
        else:
            yield match if value == known else match.objecting(f"the values of {self.name} differ")


@dataclass(frozen=True)
class OpPattern(Applied):
    """One op. The arguments that it does not mention must hold their defaults."""

    op: AnyOp
    operands: Mapping[str, Pattern]
    literals: Arguments
    is_any_result: bool = False
    node_name: str = ""

    @property
    def first_operand(self) -> Pattern:
        return next(iter(self.operands.values()))

    def any_result(self) -> OpPattern:
        """Match each of the op's results, not only the first."""
        return replace(self, is_any_result=True)

    def node(self, name: str) -> OpPattern:
        """Also capture the node."""
        return replace(self, node_name=name)

    def roots(self) -> frozenset[AnyOp]:
        return frozenset({self.op})

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        if not isinstance(value, Tensor) or value.producer is None:
            return
        if value.producer.op is not self.op:
            value, between = behind_identities(value)
            if not between or value.producer is None or value.producer.op is not self.op:
                return
            match = match.consuming(between)
        node = value.producer
        if value is not node.result and not self.is_any_result:
            return
        arguments = node.arguments
        match = match.consuming([node]).objecting(self._objection(arguments))
        if self.node_name:
            match = match.capturing({self.node_name: node})
        patterns, values = self.operands.values(), [arguments[name] for name in self.operands]
        yield from match_all(list(zip(patterns, values, strict=True)), match)
        if self.op in _COMMUTATIVE and values[0] is not values[1]:
            values[:2] = values[1], values[0]
            yield from match_all(list(zip(patterns, values, strict=True)), match)

    def _objection(self, arguments: Arguments) -> str:
        for name, wanted in self.literals.items():
            if arguments[name] != wanted and not same_literal(arguments[name], wanted):
                return f"{self.op} has {name} = {arguments[name]!r}, not {wanted!r}"
        return ""


@dataclass(frozen=True)
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def roots(self) -> frozenset[AnyOp]:
        return self.first.roots() | self.second.roots()

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        yield from self.first.matches(value, match)
        yield from self.second.matches(value, match)


@dataclass(frozen=True)
class _Both(Pattern):
    first: Pattern
    second: Pattern

    def roots(self) -> frozenset[AnyOp]:
        return self.first.roots()

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        return match_all([(self.first, value), (self.second, value)], match)


@dataclass(frozen=True)
class _Shared(Pattern):
    inner: Pattern

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        for found in self.inner.matches(value, match):
            yield found._replace(consumed=match.consumed)


@dataclass(frozen=True)
class _Each(Pattern):
    item: Pattern

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        items = []
        for tensor in value:
            if (found := best(self.item.matches(tensor, Match()))) is None:
                return
            items.append(found)
        names = dict.fromkeys(name for item in items for name in item.captures)
        captures = {name: tuple(item.captures.get(name) for item in items) for name in names}
        consumed = [node for item in items for node in item.consumed]
        objection = next((item.objection for item in items if item.objection), "")
        yield match.capturing(captures).consuming(consumed).objecting(objection)


@dataclass(frozen=True)
class _Headed(Pattern):
    head: Pattern
    rest: Pattern

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        if len(value) > 1:
            yield from match_all([(self.head, value[0]), (self.rest, value[1:])], match)


@dataclass(frozen=True)
class _Terms(Pattern):
    term: Pattern

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        found, consumed, pending = [], [], [value]
        seen: set[Tensor] = set()
        while pending:
            tensor, between = behind_identities(pending.pop())
            consumed += between
            # A sum that occurs twice stays whole: opening each occurrence could take forever.
            if tensor.producer and tensor.producer.op is ops.add and tensor not in seen:
                seen.add(tensor)
                consumed.append(tensor.producer)
                pending += reversed(tensor.producer.operands)
            else:
                found.append(tensor)
        if len(found) > 1:
            yield from _Each(self.term).matches(found, match.consuming(consumed))


class _Variables:
    def __getattr__(self, name: str) -> Capture:
        return Capture(name)


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., OpPattern]:
        if name not in OPS:
            raise AttributeError(f"the dialect has no op {name!r}")
        return lambda *args, **kwargs: _call(OPS[name], args, kwargs)


def _call(definition: AnyOp, args: Sequence[object], kwargs: Mapping[str, object]) -> OpPattern:
    unmentioned: Mapping[str, object] = definition.defaults
    if args and args[-1] is ...:
        args, unmentioned = args[:-1], dict.fromkeys(definition.parameters, ANY)
    given = {**unmentioned, **dict(zip(definition.parameters, args, strict=False)), **kwargs}
    if len(args) > len(definition.parameters) or given.keys() != set(definition.parameters):
        raise TypeError(f"a pattern for {definition} takes {', '.join(definition.parameters)}")
    ordered = [(name, given[name]) for name in definition.parameters]
    operands = {name: value for name, value in ordered if isinstance(value, Pattern)}
    return OpPattern(definition, operands, {n: value for n, value in ordered if n not in operands})


ANY: Pattern = _Where(lambda value: True)
"""Matches any argument, and captures nothing."""

v = _Variables()
"""`v.name` captures whatever is in its place, for the rule's parameter of that name."""

op = _Ops()
"""`op.name(...)` matches that op. After a `...`, unmentioned arguments may be anything."""


def optional(pattern: Applied, named: str = "") -> Pattern:
    """The op or, failing that, its first operand. `named` is captured only if the op is there."""
    return (pattern.named(named) if named else pattern) | pattern.first_operand


def shared(pattern: Pattern) -> Pattern:
    """Ops that are looked at but not fused away, so that other nodes may use them too."""
    return _Shared(pattern)


def each(pattern: Pattern) -> Pattern:
    """A list of operands that all match. Each variable captures a tuple."""
    return _Each(pattern)


def headed(head: Pattern, rest: Pattern) -> Pattern:
    """A list of operands whose first matches `head`, and whose others, as a list, match `rest`."""
    return _Headed(head, rest)


def terms(pattern: Pattern) -> Pattern:
    """A sum, bracketed in any way, whose two or more terms all match. Variables capture tuples."""
    return _Terms(pattern)
