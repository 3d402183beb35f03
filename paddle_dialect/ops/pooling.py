"""Pooling. With `adaptive`, `kernel_size` is the size of the result."""

from typing import Literal

from paddlefx.paddle_dialect.ir.definition import primitive, traits
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import Ints, Sizes, extent, require_float
from paddlefx.paddle_dialect.ops.windows import (
    ImageLayout,
    PaddingAlgorithm,
    VolumeLayout,
    slide,
    spatial_axes,
    with_sizes,
)
from paddlefx.paddle_dialect.support.errors import require


def _pooled(
    x: Tensor,
    layout: str,
    kernel_size: Sizes,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
) -> Tensor:
    require_float(x)
    axes = spatial_axes(x.shape, layout)
    require(all(x.shape[axis] != 0 for axis in axes), f"{x} has nothing to pool")
    require(len(kernel_size) == len(axes), f"'kernel_size' must hold {len(axes)} sizes")
    if global_pooling:
        counts: Sizes = tuple(x.shape[axis] if adaptive else 1 for axis in axes)
    elif adaptive:
        counts = kernel_size
    else:
        geometry = strides, paddings, padding_algorithm, (), ceil_mode
        windows = slide(x.shape, layout, kernel_size, *geometry)
        counts = tuple(window.pooled_count for window in windows)
    return Tensor(with_sizes(x.shape, dict(zip(axes, map(extent, counts), strict=True))), x.dtype)


@primitive
def pool2d(
    x: Tensor,
    kernel_size: Sizes,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: ImageLayout = "NCHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
) -> Tensor:
    """The maximum or average of each window. An `exclusive` average does not count padding."""
    sliding = kernel_size, strides, paddings, padding_algorithm, ceil_mode
    return _pooled(x, data_format, *sliding, global_pooling, adaptive)


@primitive
def pool3d(
    x: Tensor,
    kernel_size: Sizes,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: VolumeLayout = "NCDHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
) -> Tensor:
    """`pool2d`, over volumes."""
    sliding = kernel_size, strides, paddings, padding_algorithm, ceil_mode
    return _pooled(x, data_format, *sliding, global_pooling, adaptive)


@traits(Trait.AMP_ALLOWED)
@primitive
def max_pool2d_with_index(
    x: Tensor,
    kernel_size: Sizes,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and its row-major position in the image. NaN is skipped."""
    sliding = kernel_size, strides, paddings, "EXPLICIT", ceil_mode
    maxima = _pooled(x, "NCHW", *sliding, global_pooling, adaptive)
    return maxima, Tensor(maxima.shape, DType.INT32)
