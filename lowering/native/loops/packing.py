"""Copies of weights, in the order that a kernel reads them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.weights import Array

from .buffers import Weight, estimate
from .scalars import Axis, Load

_Walk = tuple[int, tuple[int, ...], tuple[int, ...]]  # an offset, extents and strides


class Packer:
    """Makes packed weights. Kernels that read a weight in the same order share one copy."""

    def __init__(self) -> None:
        self._packed: dict[tuple[Weight, _Walk, DType, int, int], Weight] = {}

    def pack(
        self, load: Load, axes: Sequence[Axis], dtype: DType, panel: int = 0, outer: int = 0
    ) -> Weight:
        """The loaded elements in row-major order of `axes`.

        With a `panel` width, the last axis is cut into zero-padded panels, and the choice of
        panel comes right after the first `outer` axes.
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
    if missing := -extents[-1] % panel:
        view = np.concatenate([view, np.zeros((*extents[:-1], missing), view.dtype)], axis=-1)
    return np.moveaxis(view.reshape(*extents[:-1], -1, panel), -2, outer)
