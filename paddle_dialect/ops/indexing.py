"""Ops that read at positions held in a tensor. A position out of range raises."""

from paddlefx.paddle_dialect.ir.definition import primitive, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import (
    checked_axis,
    extent,
    replaced,
    require_index,
    require_rank,
)
from paddlefx.paddle_dialect.sizes.environment import require_at_least, require_equal
from paddlefx.paddle_dialect.sizes.expressions import Size
from paddlefx.paddle_dialect.support.errors import require


def _indexed_axis(x: Tensor, index: Tensor, axis: int) -> int:
    require_index(index, "index")
    require(x.ndim, "a tensor of rank 0 cannot be indexed")
    axis = checked_axis(axis, x.ndim)
    require(x.shape[axis] != 0 or index.numel == 0, f"axis {axis} of {x} has nothing to index")
    return axis


@traits(Trait.AMP_SLOW, Trait.CHECKS_INTEGERS)
@primitive
def embedding(x: Tensor, weight: Tensor, padding_idx: int = -1, sparse: bool = False) -> Tensor:
    """The row of `weight` for each id in `x`. The row `padding_idx` reads as zeros."""
    require_rank(weight, 2, "weight")
    _indexed_axis(weight, x, 0)
    return Tensor((*x.shape, weight.shape[1]), weight.dtype)


@traits(Trait.CHECKS_INTEGERS)
@primitive
def gather(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """The slices of `x` at `index`, a vector or a column. One of rank 0 drops the axis."""
    axis = _indexed_axis(x, index, axis)
    require(index.ndim <= 2, f"'index' must be a vector, but is {index}")
    for size in index.shape[1:]:
        require_equal(size, 1, f"'index' must be a vector, but is {index}")
    return Tensor(replaced(x.shape, axis, *index.shape[:1]), x.dtype)


@traits(Trait.CHECKS_INTEGERS)
@primitive
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """The slices of `x` at the positions in a vector."""
    require_rank(index, 1, "index")
    return Tensor(replaced(x.shape, _indexed_axis(x, index, axis), *index.shape), x.dtype)


@traits(Trait.CHECKS_INTEGERS)
@primitive
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """The last axis of `index` holds positions along the first axes of `x`."""
    require(index.ndim, "'index' needs at least one axis")
    depth = int(index.shape[-1])
    require(0 < depth <= x.ndim, f"{depth} positions cannot index {x}")
    for axis in range(depth):
        _indexed_axis(x, index, axis)
    return Tensor((*index.shape[:-1], *x.shape[depth:]), x.dtype)


@traits(Trait.NO_NEGATIVE_AXES, Trait.CHECKS_INTEGERS)
@primitive
def take_along_axis(arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Each result keeps its own position, but for the one along `axis`, which `indices` holds."""
    require_rank(indices, arr.ndim, "indices")
    axis = _indexed_axis(arr, indices, axis)
    for size, wanted in zip(replaced(arr.shape, axis), replaced(indices.shape, axis), strict=True):
        require_at_least(size, wanted, f"{indices} reaches outside {arr}")
    return Tensor(indices.shape, arr.dtype)


@traits(Trait.CHECKS_INTEGERS)
@primitive
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """`x[i, index[i, j]]`. No position may be negative."""
    require_rank(x, 2, "x")
    require_rank(index, 2, "index")
    _indexed_axis(x, index, 1)
    rows = require_equal(x.shape[0], index.shape[0], f"{x} and {index} differ in rows")
    return Tensor((rows, index.shape[1]), x.dtype)


@traits(Trait.NO_GRADIENT, Trait.CHECKS_INTEGERS)
@primitive
def one_hot(x: Tensor, num_classes: Size) -> Tensor:
    """A new last axis, with 1 at each label and 0 elsewhere."""
    require_index(x, "x")
    return Tensor((*x.shape, extent(num_classes)), DType.FLOAT32)
