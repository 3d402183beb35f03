"""Recurrent layers: one product for all the inputs, then a loop over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.dialects import math

from paddlefx.lowering.linalg import structure
from paddlefx.lowering.linalg.registry import lowers
from paddlefx.lowering.linalg.rules.elementwise import relu, sigmoid
from paddlefx.lowering.linalg.scalars import Scalar, select
from paddlefx.lowering.linalg.values import Indices, Value, contract, generic
from paddlefx.paddle_dialect import DType, Size, Tensor, ops
from paddlefx.paddle_dialect.ops.recurrent import GATES, drops_between_layers

Gates: TypeAlias = Sequence[Value]
Cell: TypeAlias = Callable[[Gates, Gates, Sequence[Value]], list[Value]]
"""Takes each gate's share from the input and from the hidden state, and then the old states."""


def _tanh(x: Scalar) -> Scalar:
    return x.apply(math.TanhOp)


def _like(x: Value, element: Callable[[Indices], Scalar]) -> Value:
    return generic(x.shape, x.dtype, element)


def _lstm(given: Gates, fed_back: Gates, states: Sequence[Value]) -> list[Value]:
    def gate(n: int, i: Indices) -> Scalar:
        return given[n][i] + fed_back[n][i]

    def remembered(i: Indices) -> Scalar:
        return sigmoid(gate(1, i)) * states[1][i] + sigmoid(gate(0, i)) * _tanh(gate(2, i))

    memory = _like(states[1], remembered)
    return [_like(memory, lambda i: sigmoid(gate(3, i)) * _tanh(memory[i])), memory]


def _gru(given: Gates, fed_back: Gates, states: Sequence[Value]) -> list[Value]:
    def hidden(i: Indices) -> Scalar:
        reset, update = (sigmoid(given[n][i] + fed_back[n][i]) for n in (0, 1))
        candidate = _tanh(given[2][i] + reset * fed_back[2][i])
        return (states[0][i] - candidate) * update + candidate

    return [_like(states[0], hidden)]


def _simple(activation: Callable[[Scalar], Scalar]) -> Cell:
    return lambda given, fed_back, states: [
        _like(states[0], lambda i: activation(given[0][i] + fed_back[0][i]))
    ]


CELLS: dict[str, Cell] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": _simple(_tanh),
    "RNN_RELU": _simple(relu),
}


@dataclass(frozen=True)
class _Projection:
    weight: Value
    bias: Value

    def __call__(self, x: Value) -> Value:
        """`x @ weight.T + bias`."""
        shape = (*x.shape[:2], self.weight.shape[0])
        product = contract(x, self.weight, shape, x.shape[2:], lambda i, k: (i[:2] + k, i[2:] + k))
        return _like(product, lambda i: product[i] + self.bias[i[2:]])


def _gates(x: Value, count: int) -> list[Value]:
    width = x.shape[2] // count
    return [structure.extract(x, structure.band(x, 2, n * width, width)) for n in range(count)]


def _masked(new: Value, old: Value | None, lengths: Value, time: Size) -> Value:
    """`new`, but for the sequences that have ended, which keep `old` or else give 0."""
    return _like(
        new, lambda i: select(lengths[i[1:2]].to(DType.INT64) > time, new[i], old[i] if old else 0)
    )


def _run_cell(
    mode: str,
    projected: Value,
    feedback: _Projection,
    initial: Sequence[Value],
    lengths: Value | None,
    reverse: bool,
) -> tuple[Value, list[Value]]:
    def advance(time: Size, old: Sequence[Value]) -> tuple[Value, list[Value]]:
        given = structure.extract(projected, structure.band(projected, 0, time))
        new = CELLS[mode](_gates(given, GATES[mode]), _gates(feedback(old[0]), GATES[mode]), old)
        if lengths is None:
            return new[0], new
        kept = [_masked(*pair, lengths, time) for pair in zip(new, old, strict=True)]
        return _masked(new[0], None, lengths, time), kept

    return structure.scan(initial, 0, projected.shape[0], reverse, advance)


@lowers(ops.rnn, when=lambda arguments: not drops_between_layers(arguments))
def _rnn(
    out: Tensor,
    x: Value,
    pre_state: Sequence[Value],
    weight_list: Sequence[Value],
    sequence_length: Value | None,
    is_bidirec: bool,
    num_layers: int,
    mode: str,
    **_: object,
) -> list[Value]:
    half, directions = len(weight_list) // 2, 1 + is_bidirec
    projections = list(map(_Projection, weight_list[:half], weight_list[half:]))
    finals = []
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            entry, feedback = projections[2 * cell : 2 * cell + 2]
            initial = [structure.extract(s, structure.band(s, 0, cell)) for s in pre_state]
            output, final = _run_cell(
                mode, entry(x), feedback, initial, sequence_length, direction == 1
            )
            outputs.append(output)
            finals.append(final)
        x = structure.concat(outputs, 2)
    return [x, *(structure.concat(states, 0) for states in zip(*finals, strict=True))]
