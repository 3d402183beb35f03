"""Interpolation. The result's size comes from `scale`, or else from `out_d`, `out_h`, `out_w`."""

from fractions import Fraction
from typing import Literal

from paddlefx.paddle_dialect.ir.definition import primitive, traits
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import Sizes, require_float, require_rank
from paddlefx.paddle_dialect.ops.windows import ImageLayout, with_sizes
from paddlefx.paddle_dialect.sizes.environment import require_at_least
from paddlefx.paddle_dialect.sizes.expressions import Size
from paddlefx.paddle_dialect.support.errors import require


def _scaled(size: Size, scale: float) -> Size:
    """`int(size * scale)`. It stays symbolic only where the product is never rounded."""
    require(0 < scale < 2**31, f"cannot scale by {scale}")
    exact = Fraction(scale)
    if exact.denominator <= 2**10:
        return size * exact.numerator // exact.denominator
    return int(int(size) * scale)


def resized_axes(rank: int, data_format: str) -> range:
    """The format only says whether the channels come first or last."""
    return range(2, rank) if data_format == "NCHW" else range(1, rank - 1)


def _resized(x: Tensor, data_format: str, given: Sizes, scale: tuple[float, ...]) -> Tensor:
    require_rank(x, len(given) + 2, "x")
    axes = resized_axes(x.ndim, data_format)
    require(len(scale) in (0, len(axes)), f"'scale' must hold {len(axes)} factors: {list(scale)}")
    sizes = [_scaled(x.shape[a], f) for a, f in zip(axes, scale, strict=False)] or list(given)
    for axis, size in zip(axes, sizes, strict=True):
        require(x.shape[axis] != 0, f"{x} has no pixels")
        require_at_least(size, 1, f"cannot resize {x} to {sizes}")
    return Tensor(with_sizes(x.shape, dict(zip(axes, sizes, strict=True))), x.dtype)


@traits(Trait.AMP_SLOW)
@primitive
def nearest_interp(
    x: Tensor,
    out_size: None = None,
    size_tensor: None = None,
    scale_tensor: None = None,
    data_format: ImageLayout = "NCHW",
    out_d: Size = -1,
    out_h: Size = -1,
    out_w: Size = -1,
    scale: tuple[float, ...] = (),
    interp_method: Literal["nearest"] = "nearest",
    align_corners: bool = False,
    align_mode: Literal[0, 1] = 0,
) -> Tensor:
    """Resizes images or volumes by copying the nearest pixel."""
    return _resized(x, data_format, (out_d, out_h, out_w) if x.ndim == 5 else (out_h, out_w), scale)


@traits(Trait.AMP_SLOW)
@primitive
def linear_interp(
    x: Tensor,
    out_size: None = None,
    size_tensor: None = None,
    scale_tensor: None = None,
    data_format: ImageLayout = "NCHW",
    out_d: Size = -1,
    out_h: Size = -1,
    out_w: Size = -1,
    scale: tuple[float, ...] = (),
    interp_method: Literal["linear"] = "linear",
    align_corners: bool = False,
    align_mode: Literal[0, 1] = 0,
) -> Tensor:
    """`bilinear_interp`, along one axis."""
    require_float(x)
    return _resized(x, data_format, (out_w,), scale)


@traits(Trait.AMP_SLOW)
@primitive
def bilinear_interp(
    x: Tensor,
    out_size: None = None,
    size_tensor: None = None,
    scale_tensor: None = None,
    data_format: ImageLayout = "NCHW",
    out_d: Size = -1,
    out_h: Size = -1,
    out_w: Size = -1,
    scale: tuple[float, ...] = (),
    interp_method: Literal["bilinear"] = "bilinear",
    align_corners: bool = False,
    align_mode: Literal[0, 1] = 0,
) -> Tensor:
    """Resizes images linearly. `align_mode` 0 aligns pixel centres, and 1 their corners."""
    require_float(x)
    return _resized(x, data_format, (out_h, out_w), scale)


@traits(Trait.AMP_SLOW)
@primitive
def trilinear_interp(
    x: Tensor,
    out_size: None = None,
    size_tensor: None = None,
    scale_tensor: None = None,
    data_format: ImageLayout = "NCHW",
    out_d: Size = -1,
    out_h: Size = -1,
    out_w: Size = -1,
    scale: tuple[float, ...] = (),
    interp_method: Literal["trilinear"] = "trilinear",
    align_corners: bool = False,
    align_mode: Literal[0, 1] = 0,
) -> Tensor:
    """`bilinear_interp`, over volumes."""
    require_float(x)
    return _resized(x, data_format, (out_d, out_h, out_w), scale)


@traits(Trait.AMP_SLOW)
@primitive
def bicubic_interp(
    x: Tensor,
    out_size: None = None,
    size_tensor: None = None,
    scale_tensor: None = None,
    data_format: ImageLayout = "NCHW",
    out_d: Size = -1,
    out_h: Size = -1,
    out_w: Size = -1,
    scale: tuple[float, ...] = (),
    interp_method: Literal["bicubic"] = "bicubic",
    align_corners: bool = False,
    align_mode: Literal[0, 1] = 0,
) -> Tensor:
    """Resizes images with a cubic kernel."""
    require_float(x)
    return _resized(x, data_format, (out_h, out_w), scale)
