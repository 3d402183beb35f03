"""Matrix products."""

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.definition import composite, primitive, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import common_dtype, require_rank, require_shape
from paddlefx.paddle_dialect.ops.composing import expanded, single
from paddlefx.paddle_dialect.sizes.environment import broadcast, require_equal
from paddlefx.paddle_dialect.support.errors import require


@traits(Trait.AMP_ALLOWED)
@primitive
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """`x @ y`, as in NumPy. A flag swaps its operand's last two axes, if it has two."""
    require(x.ndim and y.ndim, "needs operands with at least one axis")
    require(x.dtype is not DType.BOOL, "needs numbers, not bool")
    *rows, inner = x.shape[-2:][:: -1 if transpose_x else 1]
    other, *columns = y.shape[-2:][:: -1 if transpose_y else 1]
    require_equal(inner, other, f"{x} and {y} contract sizes {inner} and {other}")
    return Tensor((*broadcast(x.shape[:-2], y.shape[:-2]), *rows, *columns), common_dtype(x, y))


@composite
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """`x @ y` for two equally long stacks of matrices."""
    require_rank(x, 3, "x")
    require_rank(y, 3, "y")
    require_equal(x.shape[0], y.shape[0], f"{x} and {y} differ in batch size")
    return x @ y


@composite
def dot(x: Tensor, y: Tensor) -> Tensor:
    """The inner product of two vectors, or of each pair of rows."""
    require(x.ndim in (1, 2), f"'x' must have rank 1 or 2, but is {x}")
    require_shape(y, x.shape, "y")
    return ops.sum(x * y, (-1,), x.dtype)


@composite
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """`beta * input + alpha * x @ y`. If `beta` is 0, `input` is not read."""
    require_rank(x, 2, "x")
    require_rank(y, 2, "y")
    scaled = (x @ y) * single(alpha, x)
    addend = expanded(input, scaled.shape)
    return scaled + addend * single(beta, x) if beta else scaled
