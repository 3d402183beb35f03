"""Copies between arrays on a GPU that are not contiguous."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

from paddlefx.lowering.backend import Memory
from paddlefx.lowering.cuda.binaries import ALIGNMENT
from paddlefx.lowering.cuda.runtime.routine import CudaRoutine
from paddlefx.lowering.cuda.target import Precision
from paddlefx.lowering.loops.buffers import Argument
from paddlefx.lowering.loops.scalars import Axis, Load, weighted_sum
from paddlefx.lowering.loops.stages import Stage
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.sizes.environment import SizeEnv

Strided: TypeAlias = tuple[int, Sequence[int]]
"""The address of an array's first element, and its strides in elements."""


def copy_strided(
    memory: Memory, dtype: DType, shape: Sequence[int], target: Strided, source: Strided
) -> None:
    # Elements move as integers, and a wide one as several.
    word = DType(f"int{8 * min(dtype.itemsize, 8)}")
    parts = dtype.itemsize // word.itemsize
    bases, sizes = [], [*shape, parts] if parts > 1 else list(shape)
    extents = list(sizes)
    for address, given in (target, source):
        strides = [*(stride * parts for stride in given), 1][: len(extents)]
        reach = sum(abs(stride) * size for stride, size in zip(strides, extents, strict=True))
        bases.append(address - address % ALIGNMENT)
        sizes += [reach + ALIGNMENT, address % ALIGNMENT // word.itemsize, *strides]
    _copier(memory, word, len(extents))(*bases, *sizes)


@functools.cache
def _copier(memory: Memory, dtype: DType, rank: int) -> CudaRoutine:
    """Takes the extents, then for each side a bound on its offsets, the first, and the strides."""
    sizes = SizeEnv()
    axes = tuple(Axis(sizes.dimension()) for _ in range(rank))

    def element(position: int) -> Load:
        buffer, first = Argument((sizes.dimension(),), dtype, position), sizes.dimension()
        return Load(buffer, (weighted_sum([(axis, sizes.integer()) for axis in axes], first),))

    stage = Stage(axes, (element(0),), (element(1),))
    return CudaRoutine([stage], sizes.symbols, Precision.FLOAT32, memory)
