"""Turns reads of a padded tensor into masked reads of its inside, so no kernel fills a border."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from paddlefx.lowering.loops.buffers import Buffer, Padded, Temporary
from paddlefx.lowering.loops.scalars import Affine, Constant, Load, Op, Scalar, affine
from paddlefx.lowering.loops.stages import Stage, Step, expand
from paddlefx.paddle_dialect import DType


def mask_padding(steps: Sequence[Step]) -> list[Step]:
    """Runs after fusion, so that only a load is ever under a mask."""
    insides: dict[Buffer, Stage] = {}

    def masked(load: Scalar, indices: Sequence[Scalar]) -> Scalar | None:
        if not isinstance(load, Load) or not isinstance(padded := load.buffer, Padded):
            return None
        inner = _unpadded(padded, indices)
        tests = [
            Op("within", (index, affine(size)), DType.BOOL)
            for index, size, whole in zip(inner, padded.inner_shape, padded.shape, strict=True)
            if size != whole
        ]
        is_inside = functools.reduce(lambda a, b: Op("andi", (a, b), DType.BOOL), tests)
        filler = Constant(padded.filler, padded.dtype)
        return Op("masked", (insides[padded].value_at(inner), is_inside, filler), padded.dtype)

    def visit(stage: Stage) -> list[Stage]:
        (target,), padded = stage.targets, stage.targets[0].buffer
        if not isinstance(padded, Padded):
            return [stage.rewrite(masked)]
        inner = Load(Temporary(padded.inner_shape, padded.dtype), _unpadded(padded, target.indices))
        stage = replace(stage, targets=(inner,)).rewrite(masked)
        if not stage.defines:  # a border
            return []
        is_plain_load = _is_plain_load(stage.values[0])
        insides[padded] = stage if is_plain_load else replace(stage, values=(inner,))
        return [] if is_plain_load else [stage]

    return expand(steps, visit)


def _unpadded(padded: Padded, indices: Sequence[Scalar]) -> tuple[Affine, ...]:
    return tuple(affine(index) - low for index, low in zip(indices, padded.low, strict=True))


def _is_plain_load(value: Scalar) -> bool:
    if not isinstance(value, Load) or value.buffer.is_rewritten:
        return False
    return not any(term.operands for index in value.indices for term in index.operands)
