"""The arrays that a routine's kernels read their weights from."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from paddlefx.lowering.host.pages import Pages, aligned
from paddlefx.lowering.loops.buffers import Weight, estimate
from paddlefx.lowering.loops.recipes import entry_for, parameter_in
from paddlefx.lowering.store import Entry, Lease, T
from paddlefx.paddle_dialect.ir.weights import Array


def load_weights(buffers: Sequence[Weight], lease: Lease[T]) -> list[Array]:
    """Up to date, and shared with other routines."""
    packed = {buffer: entry_for(buffer, lease, "packed") for buffer in buffers if buffer.is_packed}
    _allocate({entry: buffer for buffer, entry in packed.items() if entry.value is None})

    def load(buffer: Weight) -> Array:
        if buffer in packed:
            return packed[buffer].current(functools.partial(_packed, buffer))
        if (parameter := parameter_in(buffer)) is not None:
            return lease.array(parameter)
        entry = entry_for(buffer, lease, "row-major")
        return entry.current(lambda _: np.asarray(buffer.fetch(), order="C"))

    return list(map(load, buffers))


def _allocate(buffers: Mapping[Entry, Weight]) -> None:
    """Packed weights lie in the order of their use, so that prefetching runs on to the next."""
    if not buffers:
        return
    block, start = Pages(sum(aligned(estimate(buffer.bytes)) for buffer in buffers.values())), 0
    for entry, buffer in buffers.items():
        entry.value = block.lend(start, list(map(estimate, buffer.shape)), buffer.dtype.numpy)
        start += aligned(entry.value.nbytes)


def _packed(buffer: Weight, array: Array | None) -> Array:
    assert array is not None
    array[...] = buffer.fetch()
    return array
