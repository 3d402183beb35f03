"""Reads 16-bit floats where they are: a float32 copy would cost a kernel, and the tensor cores."""

from collections import Counter
from collections.abc import Sequence

from paddlefx.lowering.loops.buffers import Buffer, Temporary
from paddlefx.lowering.loops.scalars import Load, Op, Scalar
from paddlefx.lowering.loops.stages import Stage, Step, expand, leaves
from paddlefx.paddle_dialect import DType


def widen_on_load(steps: Sequence[Step]) -> list[Step]:
    stores = Counter(stage.targets[0].buffer for stage in leaves(steps))
    copies: dict[Buffer, Stage] = {}
    for stage in leaves(steps):
        buffer = stage.targets[0].buffer
        if isinstance(buffer, Temporary) and stores[buffer] == 1 and _only_widens(stage):
            copies[buffer] = stage

    def widened(load: Scalar, indices: Sequence[Scalar]) -> Scalar | None:
        if isinstance(load, Load) and load.buffer in copies:
            return copies[load.buffer].value_at(indices)
        return None

    dropped = set(copies.values())
    return expand(steps, lambda stage: [] if stage in dropped else [stage.rewrite(widened)])


def _only_widens(stage: Stage) -> bool:
    match stage.values[0]:
        case Op("extf", [Load(source, indices)], DType.FLOAT32):
            is_stable = not source.is_rewritten and not stage.targets[0].buffer.is_rewritten
            return is_stable and stage.defines and indices == stage.targets[0].indices
    return False
