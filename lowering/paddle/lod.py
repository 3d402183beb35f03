"""Putting offsets back on a tensor as its LoD, which is where Paddle's kernels look for them."""

import itertools

from paddlefx.lowering.paddle.tensors import PaddleTensor, copy_of
from paddlefx.paddle_dialect.support.errors import InvalidOp


def with_offsets(x: PaddleTensor, offsets: PaddleTensor) -> PaddleTensor:
    """`x` under one level of LoD. The kernels trust it, so it is checked here."""
    bounds = offsets.tolist()
    rises = all(low <= high for low, high in itertools.pairwise(bounds))
    if not rises or bounds[:1] != [0] or bounds[-1] != x.shape[0]:
        raise InvalidOp(f"offsets must rise from 0 to the {x.shape[0]} rows, but are {bounds}")
    return _under(x, [bounds])


def without_lod(x: PaddleTensor) -> PaddleTensor:
    return _under(x, [])


def _under(x: PaddleTensor, levels: list[list[int]]) -> PaddleTensor:
    if x.is_contiguous() and x.get_tensor().lod() == levels:
        return x
    own = copy_of(x)
    own.get_tensor().set_lod(levels)
    return own
