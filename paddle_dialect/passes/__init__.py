"""Every pass, by the name of its flag."""

from paddlefx.paddle_dialect.passes import canonicalize, cleanup, const_fold, training
from paddlefx.paddle_dialect.passes.base import Context, Pass, fusion, simplification
from paddlefx.paddle_dialect.passes.fusions import (
    attention,
    conv_bn,
    decoder,
    linear,
    norms,
    sequences,
    vision,
)

_FAMILIES = (
    canonicalize,
    cleanup,
    const_fold,
    linear,
    conv_bn,
    vision,
    norms,
    attention,
    decoder,
    sequences,
    training,
)

PASSES: dict[str, Pass] = {each.name: each for family in _FAMILIES for each in family.PASSES}

__all__ = ["PASSES", "Context", "Pass", "fusion", "simplification"]
