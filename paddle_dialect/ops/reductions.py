"""Reductions and scans. An empty `axis` means every axis."""

import math

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.definition import composite, primitive, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import INDICES, Ints, checked_axes, checked_axis
from paddlefx.paddle_dialect.ops.composing import on_floats, reshaped, single
from paddlefx.paddle_dialect.sizes.expressions import product
from paddlefx.paddle_dialect.support.errors import require


def reduced_axes(axis: Ints, rank: int) -> Ints:
    named = checked_axes(axis, rank)
    return tuple(each for each in range(rank) if each in named or not named)


def _reduced(x: Tensor, axis: Ints, keepdim: bool, dtype: DType) -> Tensor:
    axes = reduced_axes(axis, x.ndim)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes]
    return Tensor(shape, dtype)


def _extreme(x: Tensor, axis: Ints, keepdim: bool, dtype: DType) -> Tensor:
    for each in reduced_axes(axis, x.ndim):
        require(x.shape[each] != 0, f"axis {each} of {x} has no elements to choose from")
    return _reduced(x, axis, keepdim, dtype)


@traits(Trait.DROPS_LOD, Trait.AMP_UNSAFE)
@primitive
def sum(x: Tensor, axis: Ints = (), dtype: DType | None = None, keepdim: bool = False) -> Tensor:
    """The sum, after a cast to `dtype`. By default bool and int32 become int64."""
    default = DType.INT64 if x.dtype in (DType.BOOL, DType.INT32) else x.dtype
    return _reduced(x, axis, keepdim, dtype or default)


@traits(Trait.DROPS_LOD, Trait.AMP_UNSAFE)
@primitive
def prod(x: Tensor, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    """The product."""
    return _reduced(x, () if reduce_all else axis, keepdim, x.dtype)


@traits(Trait.DROPS_LOD)
@primitive
def max(x: Tensor, axis: Ints = (), keepdim: bool = False) -> Tensor:
    """The largest element, or NaN if any is."""
    return _extreme(x, axis, keepdim, x.dtype)


@traits(Trait.DROPS_LOD)
@primitive
def min(x: Tensor, axis: Ints = (), keepdim: bool = False) -> Tensor:
    """The smallest element, or NaN if any is."""
    return _extreme(x, axis, keepdim, x.dtype)


@traits(Trait.DROPS_LOD)
@primitive
def amax(x: Tensor, axis: Ints = (), keepdim: bool = False) -> Tensor:
    """`max`, except that equal elements share the gradient."""
    return _extreme(x, axis, keepdim, x.dtype)


@traits(Trait.DROPS_LOD)
@primitive
def amin(x: Tensor, axis: Ints = (), keepdim: bool = False) -> Tensor:
    """`min`, except that equal elements share the gradient."""
    return _extreme(x, axis, keepdim, x.dtype)


@traits(Trait.DROPS_LOD)
@primitive
def all(x: Tensor, axis: Ints = (), keepdim: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return _reduced(x, axis, keepdim, DType.BOOL)


@traits(Trait.DROPS_LOD)
@primitive
def any(x: Tensor, axis: Ints = (), keepdim: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    return _reduced(x, axis, keepdim, DType.BOOL)


def _position(x: Tensor, axis: int | None, keepdims: bool, dtype: DType) -> Tensor:
    require(dtype in INDICES, f"'dtype' must be int32 or int64, not {dtype}")
    require(x.ndim or not keepdims, "a tensor of rank 0 has no axis to keep")
    return _extreme(x, () if axis is None else (axis,), keepdims, dtype)


@traits(Trait.NO_GRADIENT, Trait.DROPS_LOD)
@primitive
def argmax(
    x: Tensor, axis: int | None = None, keepdims: bool = False, dtype: DType = DType.INT64
) -> Tensor:
    """Where the first largest element is; without an axis, in row-major order. NaN is skipped."""
    return _position(x, axis, keepdims, dtype)


@traits(Trait.NO_GRADIENT, Trait.DROPS_LOD)
@primitive
def argmin(
    x: Tensor, axis: int | None = None, keepdims: bool = False, dtype: DType = DType.INT64
) -> Tensor:
    """Where the first smallest element is; without an axis, in row-major order. NaN is skipped."""
    return _position(x, axis, keepdims, dtype)


@traits(Trait.DROPS_LOD, Trait.AMP_UNSAFE)
@composite
@on_floats
def mean(x: Tensor, axis: Ints = (), keepdim: bool = False) -> Tensor:
    """The average."""
    count = product(x.shape[each] for each in reduced_axes(axis, x.ndim))
    return sum(x, axis, keepdim=keepdim) / count


@traits(Trait.AMP_UNSAFE)
@composite
def mean_all(x: Tensor) -> Tensor:
    """The average of all elements."""
    return mean(x)


@traits(Trait.DROPS_LOD)
@composite
@on_floats
def logsumexp(
    x: Tensor, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False
) -> Tensor:
    """`log(sum(exp(x)))`, without overflow. Paddle's kernel ignores `reduce_all`."""
    peak = max(x, axis, keepdim=True)
    total = sum(ops.exp(x - peak), axis, keepdim=keepdim)
    return reshaped(peak, total.shape) + ops.log(total)


@traits(Trait.DROPS_LOD)
@composite
@on_floats
def p_norm(
    x: Tensor,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Tensor:
    """The vector norm along one axis, or with `asvector` of everything."""
    require(x.ndim, "needs at least one axis")
    axes = () if asvector else (axis,)
    if math.isinf(porder):
        return (max if porder > 0 else min)(ops.abs(x), axes, keepdim)
    if porder == 0:
        return sum(ops.cast(x, DType.BOOL), axes, x.dtype, keepdim)
    if porder == 2:
        return ops.sqrt(sum(x * x, axes, keepdim=keepdim))
    powers = ops.pow(ops.abs(x), single(porder, x))
    return ops.pow(sum(powers, axes, keepdim=keepdim), single(1 / porder, x))


@traits(Trait.AMP_UNSAFE)
@primitive
def cumsum(
    x: Tensor, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """The running sum along one axis, or with `flatten` in row-major order."""
    require(x.dtype is not DType.BOOL, "needs numbers, not bool")
    shape = (x.numel,) if flatten else x.shape
    checked_axis(axis, len(shape))
    return Tensor(shape, x.dtype)


@traits(Trait.AMP_UNSAFE)
@primitive
def cumprod(x: Tensor, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The running product along one axis."""
    require(x.dtype is not DType.BOOL, "needs numbers, not bool")
    checked_axis(dim, x.ndim)
    return Tensor(x.shape, x.dtype)
