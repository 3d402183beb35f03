"""Calling a fused CPU kernel from eager code, through the binding of Paddle's older operators."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from paddle import _legacy_C_ops
from paddle.base.framework import OpProtoHolder

from paddlefx.lowering.paddle.lod import with_offsets
from paddlefx.lowering.paddle.selection import FusedCall
from paddlefx.lowering.paddle.tensors import PaddleTensor, copy_of


class UnfitData(Exception):
    """Data on which a fused kernel is not to be trusted: NaN, or an empty sequence."""


def _plain(name: str) -> str:
    """Those operators spell `context_length` as `contextLength`, and `weight_x` as `WeightX`."""
    return name.replace("_", "").lower()


def binding_for(fused: FusedCall) -> Callable[..., list[PaddleTensor]]:
    """A function of the kernel's arguments, in order."""
    name = fused.kernel.name
    binding, proto = getattr(_legacy_C_ops, name), OpProtoHolder.instance().get_op_proto(name)
    position = {_plain(argument): index for index, argument in enumerate(fused.names)}
    offsets = position.pop("offsets", None)
    operands = [
        position.pop(key) for each in proto.inputs if (key := _plain(each.name)) in position
    ]
    spelled = {_plain(attribute.name): attribute.name for attribute in proto.attrs}
    attributes = [(spelled[key], index) for key, index in position.items()]
    outputs = [_plain(output.name) for output in proto.outputs]
    returned = [outputs.index(_plain(result)) for result in fused.kernel.returns]
    list_lengths = fused.scratch_lists.values()

    def call(*arguments: Any) -> list[PaddleTensor]:
        given = [_contiguous(arguments[index]) for index in operands]
        if offsets is not None:
            given[0] = _divided(given[0], arguments[offsets])
        if fused.nan_shows_in == "operands" and not all(map(_is_finite, given)):
            raise UnfitData
        given += list_lengths
        for attribute, index in attributes:
            given += attribute, arguments[index]
        results = binding(*given)
        results = [results] if len(outputs) == 1 else [results[index] for index in returned]
        if fused.nan_shows_in == "result" and math.isnan(np.from_dlpack(results[0]).max()):
            raise UnfitData
        return results

    return call


def _contiguous(operand: Any) -> Any:
    if isinstance(operand, list):
        return [_contiguous(tensor) for tensor in operand]
    return operand if operand is None or operand.is_contiguous() else copy_of(operand)


def _divided(rows: Any, offsets: Any) -> Any:
    if isinstance(rows, list):
        return [_divided(*pair) for pair in zip(rows, offsets, strict=True)]
    if any(low == high for low, high in itertools.pairwise(offsets.tolist())):
        raise UnfitData
    return with_offsets(rows, offsets)


def _is_finite(operand: PaddleTensor) -> bool:
    return bool(np.isfinite(np.from_dlpack(operand.detach())).all())
