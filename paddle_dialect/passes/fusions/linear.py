"""Fusions of matrix products."""

from paddlefx.paddle_dialect import Tensor, ops
from paddlefx.paddle_dialect.passes.base import fusion
from paddlefx.paddle_dialect.passes.idioms.arithmetic import scaled, squared
from paddlefx.paddle_dialect.passes.idioms.layers import Linear, linear_relu
from paddlefx.paddle_dialect.patterns import chain, op, optional, require, rule, v


@rule(optional(op.relu(v.x @ v.weight + v.bias), named="relu"))
def fc(x: Tensor, weight: Tensor, bias: Tensor, relu: Tensor | None = None) -> Tensor:
    layer = Linear(x, weight, bias)
    return ops.fc(x, weight, layer.bias(), x.ndim - 1, "relu" if relu else "")


@rule(chain(linear_relu, v.x, named="layers", at_least=2))
def fusion_repeated_fc_relu(x: Tensor, layers: tuple[Linear, ...]) -> Tensor:
    weights = tuple(layer.weight for layer in layers)
    return ops.fusion_repeated_fc_relu(x, weights, tuple(map(Linear.bias_or_zeros, layers)))


@rule(optional(scaled(squared(v.x @ v.y) - squared(v.x) @ squared(v.y)), named="scalar"))
def fusion_squared_mat_sub(x: Tensor, y: Tensor, scalar: float = 1.0) -> Tensor:
    require(x.ndim == y.ndim == 2 and x.dtype.is_float, "the operands are not matrices of floats")
    return ops.fusion_squared_mat_sub(x, y, scalar)


PASSES = (
    fusion("fc-fuse", "matmul, bias and optional relu become fc", fc),
    fusion(
        "repeated-fc-relu-fuse", "a run of linear layers, each with relu", fusion_repeated_fc_relu
    ),
    fusion("squared-mat-sub-fuse", "scalar * ((x @ y)^2 - x^2 @ y^2)", fusion_squared_mat_sub),
)
