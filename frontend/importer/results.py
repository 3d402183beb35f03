"""The types of the results of a kernel that the dialect has no op for.

A saved program may declare any dtype, rank or size for them, since Paddle's executors never look.
"""

import importlib.util
from collections.abc import Sequence
from typing import Any

from paddlefx.frontend.importer.saved import UNKNOWN, TensorType, Type
from paddlefx.frontend.importer.scope import BlockScope
from paddlefx.paddle_dialect import DType, Tensor

_UNREAD = TensorType(DType.FLOAT32, (0,))


def declared_types(
    scope: BlockScope, kernel: str, arguments: tuple[Any, ...], saved: Sequence[Type]
) -> tuple[Tensor, ...]:
    """What the generic op declares. `saved` has None for each result that nothing reads."""
    types = list(saved)
    if importlib.util.find_spec("paddle"):
        from paddlefx.frontend.importer.probing import probe

        found = probe(kernel, arguments)
        if found is not None and len(found) == len(types):
            types = list(map(_corrected, types, found))
    return tuple(scope.like(type or _UNREAD) for type in types)


def _corrected(saved: Type, found: TensorType) -> Type:
    """One run shows the dtype and the rank. Of a size it can show only that it is wrong."""
    if not isinstance(saved, TensorType) or 0 in found.shape:
        return saved
    if len(saved.shape) != len(found.shape):
        return TensorType(found.dtype, (UNKNOWN,) * len(found.shape))
    sizes = zip(saved.shape, found.shape, strict=True)
    return TensorType(found.dtype, tuple(a if a == b else UNKNOWN for a, b in sizes))
