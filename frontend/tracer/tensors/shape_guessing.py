"""Guesses how the shapes of a kernel's results follow from symbolic sizes, by trying other sizes.

The guess need not be sound, since each new size is tried before it is trusted. So the probes can be
few and small: large sizes shrink, and a small one grows only while the others stand still.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from paddlefx.frontend.tracer.tensors.trials import Trial
from paddlefx.paddle_dialect import Size
from paddlefx.paddle_dialect.sizes.environment import require_equal
from paddlefx.paddle_dialect.sizes.expressions import Expr, Symbol, evaluate, product

_Group: TypeAlias = list[Symbol]
"""Sizes that are equal, and move together."""

_PERIOD = 12
"""A size that moves by a multiple of this stays divisible by the usual factors."""

_SMALL_ELEMENTS = 1 << 22
"""A probe may be larger than the real call only while it has fewer elements than this."""


@dataclass(frozen=True)
class _Probe:
    bindings: Mapping[Symbol, int]
    shapes: list[list[int]]


def guess_shapes(
    trial: Trial, bindings: Mapping[Symbol, int], shapes: list[list[int]]
) -> list[list[Size]] | None:
    """Sizes that explain `shapes`, which the real call gave, and the results of every probe."""
    real = _Probe({symbol: bindings[symbol] for symbol in trial.symbols}, shapes)
    if not real.bindings or trial.shapes(real.bindings, {}) != shapes:
        return None
    largest_first = sorted(real.bindings, key=lambda symbol: -bindings[symbol])
    prober = _Prober(trial, real)
    if all(prober.move([symbol]) for symbol in largest_first) and (guessed := prober.explain()):
        return guessed
    # The kernel may need some sizes to be equal, and others to match a weight.
    groups = [list(group) for _, group in itertools.groupby(largest_first, bindings.__getitem__)]
    prober = _Prober(trial, real)
    free = list(filter(prober.move, groups))
    if not free or not (guessed := prober.explain()):
        return None
    for group in groups:  # The guess holds only where the sizes move as they did.
        shared = group[0] if any(group is each for each in free) else bindings[group[0]]
        for symbol in group:
            require_equal(symbol, shared, "the sizes differ")
    return guessed


class _Prober:
    def __init__(self, trial: Trial, real: _Probe) -> None:
        self._trial, self._real = trial, real
        self._smallest = real
        self._probes = [real]

    def move(self, group: _Group) -> bool:
        """Try the group at other values, and say whether the kernel took any."""
        value, count = self._real.bindings[group[0]], len(self._probes)
        reduced = _PERIOD + value % _PERIOD
        if reduced < value and (shrunk := self._try(group, reduced)):
            self._smallest, value = shrunk, reduced
        for step in 2, _PERIOD:
            self._try(group, value + step)
        return len(self._probes) > count

    def _try(self, group: _Group, value: int) -> _Probe | None:
        bindings = {**self._smallest.bindings, **dict.fromkeys(group, value)}
        shapes = self._trial.shapes(bindings, {}) if self._is_affordable(bindings) else None
        if shapes is None:
            return None
        self._probes.append(_Probe(bindings, shapes))
        return self._probes[-1]

    def _is_affordable(self, bindings: Mapping[Symbol, int]) -> bool:
        """A result may grow with the product of two operands, so the growth counts twice."""
        pairs = zip(*map(self._trial.extents, (bindings, self._smallest.bindings)), strict=True)
        growth: float = max(new / max(old, 1) for new, old in pairs)
        allowed = max(self._elements(self._real), _SMALL_ELEMENTS)
        return growth**2 * self._elements(self._smallest) <= allowed

    def _elements(self, probe: _Probe) -> int:
        return sum(self._trial.extents(probe.bindings)) + sum(map(math.prod, probe.shapes))

    def explain(self) -> list[list[Size]] | None:
        seen = [probe.shapes for probe in self._probes]
        ranks = {tuple(map(len, shapes)) for shapes in seen}
        if len(ranks) > 1:
            return None
        guessed = []
        for tried in zip(*seen, strict=True):
            sizes = [self._explain_size(each) for each in zip(*tried, strict=True)]
            guessed.append([size for size in sizes if size is not None])
        return guessed if {tuple(map(len, guessed))} == ranks else None

    def _explain_size(self, values: Sequence[int]) -> Size | None:
        if len(set(values)) == 1:
            return values[0]
        real = self._real.bindings
        for base in self._candidates():
            scaled = [base * factor for factor in {1, values[0] // max(evaluate(base, real), 1)}]
            for size in (*scaled, base // 2, (base + 1) // 2):
                guess = size + (values[0] - evaluate(size, real))
                if [evaluate(guess, probe.bindings) for probe in self._probes] == list(values):
                    return guess
        return None

    def _candidates(self) -> Iterator[Size]:
        sizes = list(dict.fromkeys(size for size in self._trial.sizes if isinstance(size, Expr)))
        yield from sizes
        for count in range(2, min(len(sizes), 4) + 1):
            yield from map(product, itertools.combinations(sizes, count))
