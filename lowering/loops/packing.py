"""Copies of weights, in the order that a kernel reads them."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence

import numpy as np

from paddlefx.lowering.loops.buffers import Buffer, Weight, estimate
from paddlefx.lowering.loops.contractions import weight_in
from paddlefx.lowering.loops.recipes import parameter_in
from paddlefx.lowering.loops.scalars import Axis, Load
from paddlefx.lowering.loops.stages import Stage, Step, leaves
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ir.weights import Array, Live

_Walk = tuple[int, tuple[int, ...], tuple[int, ...]]  # an offset, extents and strides


class Packer:
    """Makes packed weights. Kernels that read a weight in the same order share one copy."""

    def __init__(self, in_place: Container[Buffer] = ()) -> None:
        self.in_place = in_place
        """The weights that a kernel should read where they are, if it can."""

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


def gaining_little(steps: Sequence[Step], cache_bytes: int) -> set[Buffer]:
    """The weights that gain less from packing than it costs to watch them for changes.

    Those are the user's own tensors, if no loop reads them and all weights stay in the cache.
    """

    def summed(stages: Iterable[Stage]) -> set[Weight]:
        loads = (load for stage in stages if stage.reductions for load in stage.loads)
        return {x.buffer for x in loads if isinstance(x.buffer, Weight) and weight_in(x)}

    weights = summed(leaves(steps))
    if sum(estimate(weight.bytes) for weight in weights) > cache_bytes:
        return set()
    weights -= summed(leaves([step for step in steps if not isinstance(step, Stage)]))
    return {weight for weight in weights if isinstance(parameter_in(weight), Live)}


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
