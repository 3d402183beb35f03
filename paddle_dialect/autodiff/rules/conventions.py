"""Ops whose gradient in Paddle is not the derivative of what they compute."""

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.autodiff.rule import derivative
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.composing import span
from paddlefx.paddle_dialect.sizes.environment import require_at_least


def _cvm(grad: Tensor, cvm: Tensor, use_cvm: bool) -> Tensor:
    """The show and click columns are handed `cvm` itself, for the optimizer to count with."""
    require_at_least(cvm.shape[0], grad.shape[0], "the gradient of cvm needs counts for each row")
    counts = span(cvm, 0, 0, grad.shape[0])
    return ops.concat((counts, span(grad, 1, 2, grad.shape[1]) if use_cvm else grad), 1)


derivative(ops.cvm, x=_cvm)
derivative(ops.quantize_linear, ops.dequantize_linear)
