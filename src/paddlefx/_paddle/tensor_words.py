"""Finds the words of memory that hold tensors' versions and addresses.

Asking Paddle for them costs a tenth of a small model's call, and comparing words next to nothing.
The offsets are those of Paddle 3.3. They are tried on a probe, through reads that cannot crash.
"""

import functools
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import paddle

_REFERENT = 16  # in a weak reference
_DENSE_TENSOR = 16  # in a Python tensor
_OFFSET, _ALLOCATION, _COUNTER = 136, 224, 248  # in a phi::DenseTensor
_DATA = 8  # in a phi::Allocation

_WORD = struct.Struct("P")


class _Found(NamedTuple):
    words: dict[int, int]
    """Each comes after the one that points to it."""

    version: int
    address: int


def tensor_words(references: Sequence[weakref.ref[Any]]) -> dict[int, int]:
    """Words by their places, which differ once any of these dies, moves or is changed in place.

    It is empty if they cannot be found.
    """
    found = _find(references) if _offsets_are_right() else []
    return {place: word for each in found for place, word in each.words.items()}


@functools.cache
def _offsets_are_right() -> bool:
    with paddle.no_grad():
        probe = paddle._C_ops.empty([64], paddle.float32, paddle.CPUPlace())[7:]
    for _ in range(37):
        probe._bump_inplace_version()
    found = _find([weakref.ref(probe)])
    return bool(found) and found[0][1:] == (probe._inplace_version(), probe.data_ptr())


def _find(references: Sequence[weakref.ref[Any]]) -> list[_Found]:
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:

            def read(place: int) -> int:
                memory.seek(place)
                return int(_WORD.unpack(memory.read(_WORD.size))[0])

            return [_follow(reference, read) for reference in references]
    except (OSError, OverflowError, ValueError, struct.error):
        return []


def _follow(reference: weakref.ref[Any], read: Callable[[int], int]) -> _Found:
    tensor = reference()
    if tensor is None or not tensor.is_dense():
        raise ValueError("only a dense tensor is laid out so")
    words = {id(reference) + _REFERENT: id(tensor)}

    def note(place: int) -> int:
        return words.setdefault(place, read(place))

    dense = note(id(tensor) + _DENSE_TENSOR)
    address = note(note(dense + _ALLOCATION) + _DATA) + note(dense + _OFFSET)
    return _Found(words, note(note(dense + _COUNTER)) & 0xFFFF_FFFF, address)
