"""Copies of weights, in the order that a kernel reads them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from paddlefx.lowering.loops.buffers import Weight, estimate
from paddlefx.lowering.loops.scalars import Axis, Load
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ir.weights import Array

_Walk = tuple[int, tuple[int, ...], tuple[int, ...]]  # an offset, extents and strides


class Packer:
    """Makes packed weights. Kernels that read a weight in the same order share one copy."""

    def __init__(self) -> None:
        self._packed: dict[tuple[Weight, _Walk, DType, int, int], Weight] = {}

    def pack(
        self, load: Load, axes: Sequence[Axis], dtype: DType, panel: int = 0, outer: int = 0
    ) -> Weight:
        """The loaded elements in row-major order of `axes`.

        With a `panel` width, the last axis is cut into panels, and the choice of panel comes
        right after the first `outer` axes. The last panel overlaps the one before it, or is
        padded with zeros if it is the only one.
        """
        assert isinstance(load.buffer, Weight)
        extents = tuple(estimate(axis.extent) for axis in axes)
        strides = tuple(estimate(dict(load.offset.terms).get(axis, 0)) for axis in axes)
        walk = estimate(load.offset.offset), extents, strides
        key = load.buffer, walk, dtype, panel, outer
        if key not in self._packed:
            shape = extents
            if panel:
                shape = (*extents[:outer], -(-extents[-1] // panel), *extents[outer:-1], panel)
            fetch = functools.partial(_arranged, load.buffer, walk, panel, outer)
            self._packed[key] = Weight(shape, dtype, fetch, is_packed=True)
        return self._packed[key]


def _arranged(source: Weight, walk: _Walk, panel: int, outer: int) -> Array:
    offset, extents, strides = walk
    array = np.ascontiguousarray(source.fetch()).reshape(-1)
    byte_strides = [stride * array.itemsize for stride in strides]
    view = np.lib.stride_tricks.as_strided(array[offset:], extents, byte_strides)
    if not panel:
        return view
    if rest := extents[-1] % panel:
        padded = np.pad(
            view[..., -panel:], [(0, 0)] * (view.ndim - 1) + [(0, max(0, panel - extents[-1]))]
        )
        view = np.concatenate([view[..., :-rest], padded], axis=-1)
    return np.moveaxis(view.reshape(*extents[:-1], -1, panel), -2, outer)
