"""Elementwise functions of one tensor."""

from paddlefx.paddle_dialect.ir.definition import composite, primitive, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import require_float
from paddlefx.paddle_dialect.support.errors import require


def _same(x: Tensor) -> Tensor:
    require(x.dtype is not DType.BOOL, "needs numbers, not bool")
    return Tensor(x.shape, x.dtype)


def _floating(x: Tensor) -> Tensor:
    """Integers give float32."""
    return Tensor(x.shape, x.dtype if x.dtype.is_float or x.dtype.is_complex else DType.FLOAT32)


@traits(Trait.AMP_UNSAFE)
@primitive
def exp(x: Tensor) -> Tensor:
    """`e ** x`."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def expm1(x: Tensor) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return _floating(x)


@primitive
def log1p(x: Tensor) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return _floating(x)


@primitive
def sqrt(x: Tensor) -> Tensor:
    """The square root."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return _floating(x)


@primitive
def sin(x: Tensor) -> Tensor:
    """The sine."""
    return _floating(x)


@primitive
def cos(x: Tensor) -> Tensor:
    """The cosine."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def tan(x: Tensor) -> Tensor:
    """The tangent."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def asin(x: Tensor) -> Tensor:
    """The inverse sine."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def acos(x: Tensor) -> Tensor:
    """The inverse cosine."""
    return _floating(x)


@primitive
def atan(x: Tensor) -> Tensor:
    """The inverse tangent."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return _floating(x)


@primitive
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _floating(x)


@primitive
def asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return _floating(x)


@primitive
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _floating(x)


@traits(Trait.AMP_UNSAFE)
@primitive
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _floating(x)


@primitive
def erf(x: Tensor) -> Tensor:
    """The Gauss error function."""
    return _floating(x)


@primitive
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _floating(x)


@primitive
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1. NaN stays NaN."""
    return _same(x)


@primitive
def floor(x: Tensor) -> Tensor:
    """Rounds down."""
    return _same(x)


@primitive
def ceil(x: Tensor) -> Tensor:
    """Rounds up."""
    return _same(x)


@primitive
def trunc(input: Tensor) -> Tensor:
    """Rounds towards zero."""
    return _same(input)


@primitive
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """Rounds to the nearest multiple of `10 ** -decimals`, and ties to the even one."""
    return _same(x)


@primitive
def abs(x: Tensor) -> Tensor:
    """The magnitude."""
    require(not x.dtype.is_complex, "needs real numbers")
    return _same(x)


@traits(Trait.AMP_UNSAFE)
@composite
def square(x: Tensor) -> Tensor:
    """`x * x`."""
    return x * x


@primitive
def relu(x: Tensor) -> Tensor:
    """`x` where it is positive, and otherwise 0. NaN gives 0."""
    require_float(x)
    return _same(x)


@traits(Trait.DROPS_LOD)
@primitive
def isnan(x: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return Tensor(x.shape, DType.BOOL)


@traits(Trait.DROPS_LOD)
@primitive
def isinf(x: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return Tensor(x.shape, DType.BOOL)


@traits(Trait.DROPS_LOD)
@primitive
def isfinite(x: Tensor) -> Tensor:
    """Whether each element is neither NaN nor infinite."""
    return Tensor(x.shape, DType.BOOL)
