"""Runs one of Paddle's kernels on scratch data, to see the types of its results."""

from typing import Any

import paddle

from paddlefx.frontend.importer.saved import TensorType
from paddlefx.frontend.tracer.tensors import generic_shapes
from paddlefx.frontend.tracer.tensors.trials import Operand, Trial
from paddlefx.paddle_dialect import Tensor
from paddlefx.paddle_dialect.ir.arguments import map_leaves
from paddlefx.paddle_dialect.support.interrupts import propagate_interrupt

_OPEN_SIZES = (7, 37, 131)
"""Tried in turn for every unknown size. A saved size is unlikely to equal them by chance."""

_MOST_ELEMENTS = 1 << 22

_UNSAFE = generic_shapes.SIZED_BY_DATA - {
    *("arange", "bincount", "linspace", "logspace", "lstsq", "masked_select", "sequence_mask"),
    *("unique", "unique_consecutive"),
}
"""Many kernels whose sizes depend on data crash unless that data is consistent."""


def probe(kernel: str, arguments: tuple[Any, ...]) -> list[TensorType] | None:
    """None if the kernel refuses scratch data, or cannot safely be given any."""
    trial = Trial(kernel, map_leaves(_operand, arguments), paddle.CPUPlace())
    name = kernel.removeprefix("legacy.")
    if generic_shapes.FOREIGN.fullmatch(name) or name in _UNSAFE or not trial.operands:
        return None
    if not generic_shapes.survives_synthetic_data(name, trial.operands):
        return None
    for size in _OPEN_SIZES if trial.symbols else _OPEN_SIZES[:1]:
        bindings = dict.fromkeys(trial.symbols, size)
        try:
            extents = trial.extents(bindings)
            if all(0 < extent <= _MOST_ELEMENTS for extent in extents):
                with paddle.base.dygraph.guard():
                    outcome = trial.run(bindings, {})
                return list(map(TensorType, outcome.dtypes, map(tuple, outcome.shapes)))
        except Exception as error:
            propagate_interrupt(error)
    return None


def _operand(leaf: object) -> object:
    return Operand(leaf.shape, leaf.dtype, False) if isinstance(leaf, Tensor) else leaf
