"""A finished graph, with what it assumes of its inputs and how its results reach Python."""

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.base import core

from paddlefx.frontend.tracer.tensors.finishing import NumberSource, Plan, TensorSource
from paddlefx.paddle_dialect.sizes.expressions import evaluate
from paddlefx.paddle_dialect.sizes.guards import GuardFunction


class Recording:
    """`inputs` are always the real values behind each `Recorder.input` and `integer`, in order."""

    def __init__(self, plan: Plan, mismatch: GuardFunction) -> None:
        self._plan = plan
        self._has_bindings = any((plan.given_sizes, plan.computed_sizes, plan.view_operands))
        self._gives_outputs = not self._has_bindings and list(plan.sources) == [
            TensorSource(output) for output in range(len(plan.graph.outputs))
        ]
        self.graph = plan.graph
        self.is_empty = not plan.graph.results and not any(plan.graph.nodes())
        """The graph computes nothing, so `run` never calls its executable."""

        self.mismatch = mismatch
        """Says in words why `accepts` refuses some inputs, or gives None."""

    @property
    def is_stricter_than_eager(self) -> bool:
        """Whether the graph may raise where eager Paddle reads or writes out of bounds."""
        has_padding = (node.arguments.get("padding_idx", -1) != -1 for node in self.graph.nodes())
        return self._plan.checks_indices or any(has_padding)

    def accepts(self, inputs: Sequence[object]) -> bool:
        """One flat check of all that was assumed about tensors, sizes and Paddle's modes.

        That is type, dtype, place, shape, size guards, stop_gradient, strides and aliasing (`is`
        too), gradient mode, AMP and default dtype. The caller guards the identity of parameters.
        """
        return self.mismatch(inputs) is None

    def run(
        self, executable: Callable[..., Sequence[paddle.Tensor]], inputs: Sequence[Any]
    ) -> list[Any]:
        """Run the graph, and return the real value of each live value that `finish` was given.

        It also leaves Paddle's gradient mode as the traced code did.
        """
        plan = self._plan
        outputs = () if self.is_empty else executable(*[inputs[at] for at in plan.arguments])
        values = list(outputs) if self._gives_outputs else self._values(inputs, outputs)
        if plan.grad_enabled is not None:
            core._set_has_grad(plan.grad_enabled)
        return values

    def _values(self, inputs: Sequence[Any], outputs: Sequence[paddle.Tensor]) -> list[Any]:
        bindings = self._bindings(inputs, outputs) if self._has_bindings else {}
        return [
            source.build([evaluate(size, bindings) for size in source.sizes])
            if isinstance(source, NumberSource)
            else _tensor(source, inputs, outputs, bindings)
            for source in self._plan.sources
        ]

    def _bindings(self, inputs: Sequence[Any], outputs: Sequence[paddle.Tensor]) -> dict[Any, Any]:
        plan = self._plan
        found: dict[Any, Any] = {operand: outputs[at] for operand, at in plan.view_operands.items()}
        found |= {symbol: int(outputs[at]) for symbol, at in plan.computed_sizes.items()}
        for symbol, (position, axis) in plan.given_sizes.items():
            found[symbol] = inputs[position] if axis is None else inputs[position].shape[axis]
        return found


def _tensor(
    source: TensorSource,
    inputs: Sequence[Any],
    outputs: Sequence[paddle.Tensor],
    bindings: dict[Any, Any],
) -> paddle.Tensor:
    if source.output is not None:
        tensor = outputs[source.output]
    elif source.input is not None:
        tensor = inputs[source.input]
    else:
        assert source.parameter is not None
        tensor = source.parameter()
    for view in source.path:
        # A step may copy, and then all the views that follow it must share that one copy.
        if view not in bindings:
            bindings[view] = view.replay(tensor, bindings)
        tensor = bindings[view]
    if source.twin is not None:
        shared, tensor = tensor, outputs[source.twin]
        if shared._is_initialized():
            shared._share_underline_tensor_to(tensor)
    if source.place is not None:
        tensor = tensor._copy_to(source.place, True)
    if source.needs_gradient and tensor.stop_gradient:
        tensor.stop_gradient = False
    return tensor
