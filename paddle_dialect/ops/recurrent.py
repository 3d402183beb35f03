"""Stacked recurrent layers."""

from typing import Literal

from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ir.definition import effectful, primitive
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.checks import (
    common_dtype,
    require_float,
    require_index,
    require_rank,
    require_shape,
)
from paddlefx.paddle_dialect.support.errors import require

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def drops_between_layers(arguments: Arguments) -> bool:
    """Whether an rnn is random."""
    drops = arguments["dropout_prob"] != 0 and arguments["num_layers"] > 1
    return bool(drops) and not arguments["is_test"]


@effectful(drops_between_layers)
@primitive
def rnn(
    x: Tensor,
    pre_state: tuple[Tensor, ...],
    weight_list: tuple[Tensor, ...],
    sequence_length: Tensor | None = None,
    dropout_state_in: Tensor | None = None,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    input_size: int = 10,
    hidden_size: int = 100,
    num_layers: int = 1,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Tensor, ...]:
    """Runs LSTM, GRU or simple cells over `x`, which is [time, batch, input_size].

    `weight_list` holds each cell's input and hidden weight, then each cell's two biases. The
    results are the last layer's outputs, then the final value of each of `pre_state`.
    """
    require_float(x)
    require_rank(x, 3, "x")
    steps, batch, _ = require_shape(x, (*x.shape[:2], input_size), "x")
    directions, states = 1 + is_bidirec, 1 + (mode == "LSTM")
    cells, gates = num_layers * directions, GATES[mode] * hidden_size
    require(cells > 0 and steps != 0, "needs at least one layer and one step")
    require(len(pre_state) == states, f"{mode} has {states} states, not {len(pre_state)}")
    require(len(weight_list) == 4 * cells, f"needs {4 * cells} weights, not {len(weight_list)}")
    for state in pre_state:
        require_shape(state, (cells, batch, hidden_size), "pre_state")
    for cell in range(cells):
        width = input_size if cell < directions else hidden_size * directions
        require_shape(weight_list[2 * cell], (gates, width), "weight_list")
        require_shape(weight_list[2 * cell + 1], (gates, hidden_size), "weight_list")
    for bias in weight_list[2 * cells :]:
        require_shape(bias, (gates,), "weight_list")
    if sequence_length is not None:
        require_index(sequence_length, "sequence_length")
        require_shape(sequence_length, (batch,), "sequence_length")
    dtype = common_dtype(x, *pre_state, *weight_list)
    outputs = Tensor((steps, batch, hidden_size * directions), dtype)
    return outputs, *(Tensor(state.shape, dtype) for state in pre_state)
