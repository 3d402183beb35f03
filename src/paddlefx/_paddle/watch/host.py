"""The seal of a contiguous tensor on the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from paddlefx._paddle.native import host_checksums
from paddlefx.lowering.host.checksums import ADDRESS, CHECKSUM, Spans, spans_of
from paddlefx.lowering.host.page_watch import PAGE, Protection, Unwatchable
from paddlefx.lowering.host.pages import aligned
from paddlefx.paddle_dialect.ir.weights import Array

_FEWEST_PAGES = 8  # a checksum of fewer is quicker than a system call


class HostSeal:
    """Checksums of all the bytes. Where whole pages are protected, only the ends need be read."""

    device = "host"

    def __init__(self, memory: Array) -> None:
        self._memory = memory  # which must stay mapped while it is tested
        start, end = memory.ctypes.data, memory.ctypes.data + memory.nbytes
        first, last = aligned(start, PAGE), end // PAGE * PAGE
        self._pages = range(first, last) if last - first >= _FEWEST_PAGES * PAGE else range(0)
        cuts = [start, first, last, end] if self._pages else [start, end]
        self._spans = np.concatenate([spans_of(*cut) for cut in itertools.pairwise(cuts)])
        self._is_recorded = False
        self.obstacle: str | None = None
        self._protection = self._new_protection()

    def copy(self) -> tuple[Array, bool]:
        # It is the copy that is hashed, since another thread may be writing to the original.
        copy, spans = self._memory.copy(), self._spans.copy()
        spans[:, ADDRESS] += copy.ctypes.data - self._memory.ctypes.data
        host_checksums().record(spans)
        if not self._is_recorded:
            self._spans[:, CHECKSUM], self._is_recorded = spans[:, CHECKSUM], True
        return copy, np.array_equal(spans[:, CHECKSUM], self._spans[:, CHECKSUM])

    @classmethod
    def joint_test(cls, seals: Sequence[Self]) -> Callable[[], bool]:
        spans = np.concatenate([seal._unprotected_spans() for seal in seals])
        return host_checksums().test(spans, [s._protection for s in seals if s._protection])

    def renew(self) -> bool:
        """A fork lifts the protection, and so does a write of the same values."""
        self.lift()
        protection = self._new_protection()
        if is_same := host_checksums().test(self._spans, ())():
            self._protection = protection
        return is_same

    def lift(self) -> None:
        protection, self._protection = self._protection, None
        if protection is not None:
            protection.lift()

    def _new_protection(self) -> Protection | None:
        try:
            return Protection(self._pages.start, self._pages.stop) if self._pages else None
        except Unwatchable as error:
            self.obstacle = str(error)
            return None

    def _unprotected_spans(self) -> Spans:
        if self._protection is None:
            return self._spans
        starts = self._spans[:, ADDRESS]
        return self._spans[(starts < self._pages.start) | (starts >= self._pages.stop)]
