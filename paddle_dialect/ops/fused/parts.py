"""What the decompositions, preconditions and adapters of several fused ops share."""

from collections.abc import Sequence

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.checks import require_rank, require_shape
from paddlefx.paddle_dialect.sizes.expressions import Size, product
from paddlefx.paddle_dialect.support.errors import require

Tensors = tuple[Tensor, ...]

RACY_WIDTH = 2048
"""Here two rows of Paddle's residual norm share a block, and overwrite each other's sums."""


def require_layout(name: str, tensor: Tensor | None, *shape: Size | None) -> None:
    """Check an operand's shape, if the operand is there. A size of None may be anything."""
    if tensor is not None:
        require_rank(tensor, len(shape), name)
        sizes = zip(tensor.shape, shape, strict=True)
        require_shape(tensor, tuple(own if size is None else size for own, size in sizes), name)


def require_same_length(what: str, *lists: Tensors) -> None:
    require(all(lists), f"{what} must not be empty")
    require(len(set(map(len, lists))) == 1, f"{what} must be equally long")


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight + bias`, with a matrix and a vector."""
    require_layout("weight", weight, None, None)
    require_layout("bias", bias, weight.shape[1])
    return x @ weight if bias is None else x @ weight + bias


def normalize(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_axis: int = -1
) -> Tensor:
    require(-x.ndim <= begin_axis < x.ndim, f"{x} has no axis {begin_axis} to normalise from")
    return ops.layer_norm(x, scale, bias, epsilon, begin_axis % x.ndim)


def flatten_from(x: Tensor, axis: int) -> Tensor:
    """Merge the dimensions from `axis` on into one."""
    require(0 <= axis < x.ndim, f"{x} has no axis {axis} to flatten from")
    return x if axis == x.ndim - 1 else ops.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))


def or_filled(vector: Tensor | None, value: float, like: Tensor) -> Tensor:
    """An optional vector as wide as `like`, for a kernel that requires it."""
    return ops.full(like.shape[-1:], value, like.dtype) if vector is None else vector


def norm_parameter(vector: Tensor | None, x: Tensor) -> Tensor | None:
    """A norm's scale or bias, for the kernels that want float32 beside half-precision data."""
    dtype = x.dtype if x.dtype is DType.FLOAT64 else DType.FLOAT32
    return vector if vector is None or vector.dtype is dtype else ops.cast(vector, dtype)


def is_free_of_races(scale: Tensor | None, bias: Tensor | None) -> bool:
    """Of a residual norm. Without a scale or a bias it runs other code, which has no race."""
    if scale is None or bias is None:
        return True
    return isinstance(scale.numel, int) and scale.numel != RACY_WIDTH


def have_one_dtype(tensors: Sequence[Tensor]) -> bool:
    return len({tensor.dtype for tensor in tensors if tensor.dtype.is_float}) == 1


def is_multiple(size: Size, factor: int) -> bool:
    return isinstance(size, int) and size % factor == 0


def is_at_most(size: Size, limit: int) -> bool:
    return isinstance(size, int) and size <= limit
