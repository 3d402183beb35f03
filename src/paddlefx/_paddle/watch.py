"""Tells when a weight has changed, so that what was derived from it never goes stale.

Paddle has no one signal for it. In-place ops raise a tensor's version, and some setters move its
memory. Those that do neither are wrapped. A sample of each weight's bytes catches the rest.
"""

import bisect
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from paddlefx._paddle.internals import address_of, version_of, wrap_setters
from paddlefx._paddle.tensor_words import tensor_words
from paddlefx._paddle.words import native_word_watch
from paddlefx._runtime.refresh import on_refresh
from paddlefx.paddle_dialect.ir.weights import Live
from paddlefx.paddle_dialect.support.errors import ParameterRetyped
from paddlefx.paddle_dialect.support.locks import fork_safe_lock

_SAMPLES = 8
_WORD = ctypes.sizeof(ctypes.c_size_t)

_watches: weakref.WeakSet["WeightWatch"] = weakref.WeakSet()
_registry_lock = fork_safe_lock(threading.RLock)


class WeightWatch:
    def __init__(self, weights: Sequence[Live], reload: Callable[[], None]) -> None:
        self._references = [weight.reference for weight in weights]
        self._reload = reload
        self._lock = fork_safe_lock()
        tensors = [weight.tensor for weight in weights]
        self._kinds = list(map(kind_of, tensors))
        self._snapshot = self._latest = _Snapshot(self._references)
        """They differ during a reload, in which another thread may write again."""
        with _registry_lock:
            wrap_setters(_note_writes)
            _watches.add(self)

    def catch_up(self) -> None:
        """Reload the weights if any has changed since the last call."""
        if self._snapshot.holds():
            return
        tensors = [reference() for reference in self._references]
        with self._lock:
            if self._snapshot.holds():
                return
            require_kinds(tensors, self._kinds)
            self._snapshot.is_written = True
            self._latest = _Snapshot(self._references)
            self._reload()
            self._snapshot = self._latest

    def note_write(self, address: int | None) -> None:
        """Note a write to the tensor that starts at `address`; None stands for any tensor."""
        if address is None or self._latest.covers(address):
            self._latest.is_written = True


def kind_of(tensor: Any) -> object:
    return tensor.shape, tensor.dtype, tensor.place.is_cpu_place()


def require_kinds(tensors: Iterable[Any], kinds: list[object]) -> None:
    if list(map(kind_of, tensors)) != kinds:
        raise ParameterRetyped("a parameter has changed its shape, dtype or device")


class _Snapshot:
    def __init__(self, references: Sequence[weakref.ref[Any]]) -> None:
        self.is_written = False
        self._references = references
        tensors: list[Any] = [reference() for reference in references]
        watch_words = native_word_watch()
        words = tensor_words(references) if watch_words else {}
        self._must_ask = not words
        self._versions = list(map(version_of, tensors))
        self._addresses = list(map(address_of, tensors))
        lengths = [tensor.size * tensor.element_size() for tensor in tensors]
        self._spans = sorted(zip(self._addresses, lengths, strict=True))
        readable = [
            (address, length)
            for tensor, address, length in zip(tensors, self._addresses, lengths, strict=True)
            if length and tensor.place.is_cpu_place() and tensor.is_contiguous()
        ]
        # These come last: only while the addresses are the same is it safe to read from them.
        words |= {place: _read(place) for place in _samples(readable)}
        self._words_hold = watch_words(words) if watch_words else lambda: _still_hold(words)

    def holds(self) -> bool:
        if self.is_written or (self._must_ask and self._paddle_reports_a_change()):
            return False
        return self._words_hold()

    def _paddle_reports_a_change(self) -> bool:
        tensors = [reference() for reference in self._references]
        versions, addresses = list(map(version_of, tensors)), list(map(address_of, tensors))
        return versions != self._versions or addresses != self._addresses

    def covers(self, address: int) -> bool:
        index = bisect.bisect_right(self._spans, address, key=lambda span: span[0]) - 1
        return index >= 0 and address < sum(self._spans[index])


def _read(place: int) -> int:
    return ctypes.c_size_t.from_address(place).value


def _still_hold(words: dict[int, int]) -> bool:
    return all(_read(place) == word for place, word in words.items())


def _samples(spans: Iterable[tuple[int, int]]) -> Iterator[int]:
    """The places of a few words in each span. An aligned word lies within one page."""
    for address, length in spans:
        for step in range(_SAMPLES):
            yield (address + (length - 1) * step // (_SAMPLES - 1)) // _WORD * _WORD


def _note_writes(addresses: Iterable[int | None]) -> None:
    with _registry_lock:
        watches = list(_watches)
    for address in addresses if watches else ():
        for watch in watches:
            watch.note_write(address)


on_refresh(lambda: _note_writes([None]))
