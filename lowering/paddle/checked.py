"""Trusting fused GPU kernels only as long as they keep agreeing with the unfused graph."""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import paddle

from paddlefx.lowering.paddle.agreement import Comparison, Difference
from paddlefx.lowering.paddle.tensors import PaddleTensor
from paddlefx.paddle_dialect.support.errors import CompileError
from paddlefx.paddle_dialect.support.interrupts import propagate_interrupt

Run: TypeAlias = Callable[..., list[PaddleTensor]]

LONGEST_INTERVAL = 1024
"""At least one in so many calls of a kind is compared."""

_MOST_COINCIDENCES = 3
"""So many different inputs in a row may tip a comparison. One more is a fault."""


@dataclass
class _Schedule:
    """When the calls of one kind are compared: the interval doubles with each agreement."""

    interval: int = 0
    calls_to_go: int = 0

    def is_due(self) -> bool:
        self.calls_to_go -= 1
        return self.calls_to_go <= 0

    def extend(self) -> None:
        self.calls_to_go = self.interval = min(2 * self.interval or 1, LONGEST_INTERVAL)


class Checked:
    """Runs `fused`, and now and then `unfused` too. After a fault, only `unfused` runs.

    Both must be free of effects. Under `strict`, a fault is raised instead of being warned of.
    """

    def __init__(self, fused: Run, unfused: Run, strict: bool) -> None:
        self._fused = fused
        self._unfused = unfused
        self._strict = strict
        self._comparison = Comparison()
        self._schedules: defaultdict[Hashable, _Schedule] = defaultdict(_Schedule)
        self._coincidences: set[Hashable] = set()
        self.is_rejected = False

    def __call__(self, *inputs: Any) -> list[PaddleTensor]:
        if self.is_rejected:
            return self._unfused(*inputs)
        schedule = self._schedule_for(inputs)
        try:
            results = None if schedule.is_due() else self._fused(*inputs)
        except Exception as error:
            propagate_interrupt(error)
            results = None
        return self._compare(inputs, schedule) if results is None else results

    def distrust(self) -> None:
        """Forget all agreements, since the weights have changed."""
        self._schedules.clear()

    def _schedule_for(self, inputs: Sequence[Any]) -> _Schedule:
        """Agreement on a blank warm-up input says nothing of real data, so each has its own."""
        sizes = tuple(map(_size_classes, inputs))
        is_blank = (sizes, False) not in self._schedules and _is_blank(inputs)
        return self._schedules[sizes, is_blank]

    def _compare(self, inputs: Sequence[Any], schedule: _Schedule) -> list[PaddleTensor]:
        expected = self._unfused(*inputs)  # an error here is the caller's own
        try:
            results = self._fused(*inputs)
            difference = self._comparison.difference(results, expected)
        except Exception as error:
            propagate_interrupt(error)
            difference = Difference(f"raised {type(error).__name__}: {error}")
        if difference is None:
            self._coincidences.clear()
            schedule.extend()
            return results
        if difference.may_be_chance:
            if (digest := tuple(map(_digest, inputs))) in self._coincidences:
                schedule.extend()  # the same input again is no new evidence
            self._coincidences.add(digest)
        if not difference.may_be_chance or len(self._coincidences) > _MOST_COINCIDENCES:
            self._reject(f"Paddle's fused kernels {difference.description}")
        return expected

    def _reject(self, message: str) -> None:
        if self._strict:
            self.distrust()  # a caller who goes on must not get unchecked results
            raise CompileError(message)
        self.is_rejected = True
        warnings.warn(f"paddlefx: {message}. The graph runs unfused.", RuntimeWarning, stacklevel=2)


def _size_classes(given: Any) -> Hashable:
    """Kernels choose their code by whether a size is even, and by thresholds at powers of two."""
    sizes = [given] if isinstance(given, int) else given.shape
    return tuple((size % 2, (size - 1).bit_length()) for size in sizes)


def _is_blank(inputs: Sequence[Any]) -> bool:
    """Whether each of the data tensors holds one value throughout, or NaN."""
    tensors = [x for x in inputs if isinstance(x, paddle.Tensor) and x.size > 1]
    data = [x for x in tensors if x.is_floating_point()] or tensors
    widened = (x.astype("float32") for x in data)
    return bool(data) and not any(x.max() > x.min() for x in widened)


def _digest(given: Any) -> int:
    return given if isinstance(given, int) else zlib.crc32(given.numpy().tobytes())
