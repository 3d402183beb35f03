"""The seal of a tensor that the host cannot read in place: checksums by Paddle's own kernels.

A block's checksum is the dot product of its 32-bit words and a random key, modulo 2**64. Whichever
change is made, the odds that it goes unseen are under 2**-32.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import paddle

from paddlefx.lowering.paddle.tensors import copy_of, to_tensor
from paddlefx.paddle_dialect.ir.weights import Array, array_of

_BLOCK = 256  # bytes
_BATCH = 32 << 20  # bytes that are hashed at once, in temporaries of five times the size
_HAS_VIEWS = "FLAGS_use_stride_kernel"

_KEY = np.frombuffer(os.urandom(2 * _BLOCK), np.int64)
_keys: dict[str, Any] = {}


class DeviceSeal:
    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor.detach()
        self._checksums: Any = None
        self.device = str(tensor.place)
        self.obstacle: str | None = (
            "a weight is not contiguous"
            if tensor.place.is_cpu_place()
            else "weights are on a device"
        )
        parts = _blocks(self._tensor)
        self._views = parts if parts[0].data_ptr() == tensor.data_ptr() else None
        """None if they are copies, which each test must then make anew."""

    def copy(self) -> tuple[Array, bool]:
        copy = copy_of(self._tensor)
        checksums = _checksums(_blocks(copy))
        if self._checksums is None:
            self._checksums = checksums
        return array_of(copy), bool(paddle.equal_all(checksums, self._checksums))

    @classmethod
    def joint_test(cls, seals: Sequence[Self]) -> Callable[[], bool]:
        """A few launches for all of them, and one wait for the device."""
        expected = paddle.concat([seal._checksums for seal in seals])

        def test() -> bool:
            parts = (part for seal in seals for part in seal._views or _blocks(seal._tensor))
            return bool(paddle.equal_all(_checksums(parts), expected))

        return test

    def renew(self) -> bool:
        return False

    def lift(self) -> None:
        return None


def _blocks(tensor: Any) -> list[Any]:
    """The tensor's bytes in parts of at most a batch, and then zeros up to a whole block."""
    flat = tensor if tensor.is_contiguous() else copy_of(tensor)
    flat = _bit_cast(flat.reshape([-1]), "uint8")
    (size,) = flat.shape
    parts = [flat[start : start + _BATCH] for start in range(0, size, _BATCH)]
    padding = -size % _BLOCK
    return [*parts, to_tensor(np.zeros(padding, np.uint8), flat.place)] if padding else parts


def _bit_cast(vector: Any, dtype: str) -> Any:
    """Paddle has it only as a view, and a flag may turn views off."""
    if paddle.get_flags(_HAS_VIEWS)[_HAS_VIEWS]:
        return vector.view(dtype)
    return to_tensor(array_of(vector).view(dtype), vector.place)


def _checksums(parts: Iterable[Any]) -> Any:
    def hashed(batch: Any) -> Any:
        words = _bit_cast(batch, "int32").reshape([-1, _BLOCK // 4]).astype("int64")
        return (words * _key_on(batch.place)).sum(1)

    return paddle.concat([hashed(paddle.concat(batch)) for batch in _batches(parts)])


def _batches(parts: Iterable[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for part in parts:
        batch.append(part)
        size += part.shape[0]
        if size >= _BATCH and size % _BLOCK == 0:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _key_on(place: Any) -> Any:
    if (name := str(place)) not in _keys:
        _keys[name] = to_tensor(_KEY, place)
    return _keys[name]
