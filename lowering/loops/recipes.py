"""Takes a weight buffer's `fetch` apart, to find it in the store of derived weights."""

import functools
import hashlib
from collections.abc import Hashable

import numpy as np

from paddlefx.lowering.loops.buffers import Weight
from paddlefx.lowering.store import Entry, Lease, T
from paddlefx.paddle_dialect.ir import weights


def parameter_in(buffer: Weight) -> weights.Weight | None:
    """The graph's own weight, if the buffer is just that."""
    assert isinstance(buffer.fetch, functools.partial)
    table = getattr(buffer.fetch.func, "__self__", None)
    return table[buffer.fetch.args[0]] if isinstance(table, weights.Weights) else None


def entry_for(buffer: Weight, lease: Lease[T], form: Hashable) -> Entry:
    """Buffers that are made alike from the same weights get one entry for each `form`."""
    sources: list[weights.Weight] = []

    def key(part: object) -> Hashable:
        match part:
            case Weight() if (parameter := parameter_in(part)) is not None:
                sources.append(parameter)
                return part.dtype, parameter
            case Weight(fetch=functools.partial() as fetch):
                return part.dtype, fetch.func, key(fetch.args)
            case np.ndarray():
                return part.dtype, part.shape, hashlib.sha256(part.tobytes()).digest()
            case tuple() | list():
                return tuple(map(key, part))
        return part

    return lease.entry((form, key(buffer)), sources)
