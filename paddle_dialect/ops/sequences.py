"""Ops on batches of sequences of different lengths, which Paddle calls LoD tensors.

The rows of all sequences lie one after another. An int64 vector `offsets` divides them: it rises
from 0 to the number of rows, and sequence `i` is `x[offsets[i] : offsets[i + 1]]`.
"""

from typing import Literal, TypeAlias

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.definition import composite, primitive, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import common_dtype, require_rank, require_shape
from paddlefx.paddle_dialect.ops.composing import span
from paddlefx.paddle_dialect.sizes.environment import require_at_least, require_equal
from paddlefx.paddle_dialect.sizes.expressions import Size
from paddlefx.paddle_dialect.support.errors import require

PoolType: TypeAlias = Literal["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"]
GateActivation: TypeAlias = Literal["identity", "sigmoid", "tanh", "relu"]


def _sequence_count(offsets: Tensor) -> Size:
    require(offsets.dtype is DType.INT64, f"'offsets' must be int64, not {offsets.dtype}")
    require_rank(offsets, 1, "offsets")
    require_at_least(offsets.shape[0], 2, "'offsets' must bound at least one sequence")
    return offsets.shape[0] - 1


def _require_rows(x: Tensor) -> None:
    wide = x.dtype in (DType.FLOAT32, DType.FLOAT64)
    require(wide and x.ndim >= 2, f"needs rows of float32 or float64, not {x}")


@primitive
def sequence_offsets(x: Tensor, level: int = -1, *, like: Tensor) -> Tensor:
    """One level of the LoD with which the input `x` arrives; by default, the innermost."""
    require(x.producer is None, "only an input of the graph has a LoD")
    require(level < 0, "levels are counted from the innermost, which is -1")
    _sequence_count(like)
    return like


@traits(Trait.ALWAYS_DECOMPOSED)
@composite
def lod_reset(x: Tensor, offsets: Tensor) -> Tensor:
    """`x`, whose rows the sequence ops that follow divide by `offsets`."""
    _sequence_count(offsets)
    return ops.assign(x)


@traits(Trait.POOLS_LOD)
@primitive
def sequence_pool(
    x: Tensor, offsets: Tensor, pooltype: PoolType = "AVERAGE", pad_value: float = 0.0
) -> Tensor:
    """One row for each sequence. SQRT is the sum over √length; no rows give `pad_value`."""
    _require_rows(x)
    return Tensor((_sequence_count(offsets), *x.shape[1:]), x.dtype)


@primitive
def sequence_conv(
    x: Tensor, offsets: Tensor, filter: Tensor, context_length: int, context_start: int = 0
) -> Tensor:
    """Row `t` is `filter` applied to the `context_length` rows from `t + context_start` on.

    Rows outside its own sequence read as zeros.
    """
    require(x.dtype is DType.FLOAT32, f"needs float32, not {x.dtype}")
    _sequence_count(offsets)
    require_rank(x, 2, "x")
    require_rank(filter, 2, "filter")
    require(context_length > 0, "the context must hold at least one row")
    require_shape(filter, (context_length * x.shape[1], filter.shape[1]), "filter")
    return Tensor((x.shape[0], filter.shape[1]), common_dtype(x, filter))


@primitive
def sequence_expand(x: Tensor, y: Tensor, offsets: Tensor) -> Tensor:
    """Row `i` of `x`, once for each row in sequence `i` of `y`."""
    require(x.ndim >= 2 and y.ndim, "needs rows")
    require_equal(x.shape[0], _sequence_count(offsets), "'x' must have a row for each sequence")
    return Tensor((y.shape[0], *x.shape[1:]), x.dtype)


@primitive
def gru(
    input: Tensor,
    offsets: Tensor,
    h0: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: GateActivation = "tanh",
    gate_activation: GateActivation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> Tensor:
    """The state of a GRU after each row. `input` holds the update, reset and candidate terms.

    `weight` is declared [D, 3D], but its memory is a [D, 2D] block for the gates and then a [D, D]
    block for the candidate. The reset gate acts before that product, unlike in `rnn`.
    """
    _require_rows(input)
    require_rank(weight, 2, "weight")
    count, width = _sequence_count(offsets), weight.shape[0]
    require_shape(weight, (width, 3 * width), "weight")
    require_shape(input, (input.shape[0], 3 * width), "input")
    if h0 is not None:
        require_shape(h0, (count, width), "h0")
    if bias is not None:
        require_shape(bias, (1, 3 * width), "bias")
    dtype = common_dtype(input, weight, *(t for t in (h0, bias) if t is not None))
    return Tensor((input.shape[0], width), dtype)


@composite
def cvm(x: Tensor, cvm: Tensor, use_cvm: bool = True) -> Tensor:
    """Takes the logarithms of the show and click counts in the first two columns, or drops them.

    Only the gradient reads `cvm`.
    """
    _require_rows(x)
    require_rank(x, 2, "x")
    require_at_least(x.shape[1], 2, "needs a show and a click column")
    rest = span(x, 1, 2, x.shape[1])
    if not use_cvm:
        return rest
    shows, clicks = (ops.log(span(x, 1, column, column + 1) + 1) for column in (0, 1))
    return ops.concat((shows, clicks - shows, rest), 1)
