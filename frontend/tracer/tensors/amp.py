"""`auto_cast`: the casts that eager Paddle would make before each kernel go into the graph."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from paddle.base import core

from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.passes.mixed_precision import CASTABLE, Policy

_OFF = core.AmpLevel.O0.value


@dataclass(frozen=True)
class AutoCast:
    """Paddle's state, with the op names that its lists use."""

    level: object
    dtype: str
    promotes: bool
    allowed: frozenset[str]
    blocked: frozenset[str]

    @property
    def is_modelled(self) -> bool:
        """The other modes also cast in indexing, where Python sees no kernel."""
        return self.level == core.AmpLevel.O1 or (self.level == core.AmpLevel.O2 and self.promotes)

    def targets(self, kernel: str, operands: Sequence[DType], place: core.Place) -> list[DType]:
        if kernel != "cast" and not has_half_precision(place):
            return [DType.FLOAT32 if dtype in CASTABLE else dtype for dtype in operands]
        return _policy(self, place.is_gpu_place()).targets(kernel, operands)


def auto_cast() -> AutoCast | None:
    state = core._get_amp_attrs()
    if state._amp_level.value == _OFF:  # Every call asks, and comparing the members is slow.
        return None
    allowed, blocked = map(frozenset, core._get_amp_op_list())
    return AutoCast(state._amp_level, state._amp_dtype, state._use_promote, allowed, blocked)


def has_half_precision(place: core.Place) -> bool:
    return not place.is_cpu_place()


@functools.cache
def _policy(state: AutoCast, on_gpu: bool) -> Policy:
    half = core.VarDesc.VarType.FP16 if state.dtype == "float16" else core.VarDesc.VarType.BF16
    lacking = frozenset(core.op_supported_infos("GPU", half)[2] if on_gpu else ())
    allowed, blocked = state.allowed - lacking, state.blocked | lacking
    return Policy(DType(state.dtype), _kernels(allowed), _kernels(blocked))


def _kernels(names: frozenset[str]) -> set[str]:
    """A kernel that has an older name is listed only by that: `add` is "elementwise_add"."""
    older = set(core.get_all_op_names())
    renamed = {kernel for name in older if (kernel := core._get_phi_kernel_name(name)) != name}
    return {core._get_phi_kernel_name(n) for n in names if n in older or n not in renamed}
