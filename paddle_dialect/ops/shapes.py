"""Ops that rearrange, repeat or join elements."""

from typing import Literal

from paddlefx.paddle_dialect.ir.definition import composite, primitive, traits
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import (
    Ints,
    Sizes,
    checked_axes,
    checked_axis,
    common_dtype,
    exact_division,
    extent,
    known_equal,
    known_less,
    replaced,
    require_rank,
    require_shape,
)
from paddlefx.paddle_dialect.sizes.environment import hint_of, require_equal
from paddlefx.paddle_dialect.sizes.expressions import Size, product
from paddlefx.paddle_dialect.support.errors import require


def _spelled_out(shape: Sizes) -> list[Size]:
    """0 and -1 have meanings of their own, so a symbolic size with such a value is pinned."""
    return [int(size) if known_less(size, 1) else size for size in shape]


@traits(Trait.VIEW, Trait.RESHAPE)
@primitive
def reshape(x: Tensor, shape: Sizes) -> Tensor:
    """The same elements in another shape. -1 takes what is left, and 0 keeps that axis's size."""
    message = f"cannot reshape {x} to {list(shape)}"
    result = _spelled_out(shape)
    require(result.count(-1) <= 1 and not any(known_less(size, -1) for size in result), message)
    if x.numel != 0:
        require(0 not in result[x.ndim :], message)
        result = [x.shape[axis] if size == 0 else size for axis, size in enumerate(result)]
    if -1 in result:
        # Where zeros cancel, the other sizes decide.
        cancel = 0 in result
        require(not cancel or result.count(0) == x.shape.count(0), message)
        total = product(size for size in x.shape if size != 0 or not cancel)
        known = product(size for size in result if size not in (0, -1))
        result[result.index(-1)] = exact_division(total, known, message)
    else:
        require_equal(product(result), x.numel, message)
    return Tensor(result, x.dtype)


@traits(Trait.VIEW, Trait.RESHAPE)
@composite
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Merges the axes from `start_axis` to `stop_axis`, both included."""
    first, last = checked_axis(start_axis, x.ndim), checked_axis(stop_axis, x.ndim)
    require(first <= last, f"axis {start_axis} comes after axis {stop_axis}")
    return reshape(x, (*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :]))


@traits(Trait.VIEW, Trait.RESHAPE)
@composite
def squeeze(x: Tensor, axis: Ints = ()) -> Tensor:
    """Drops those of the axes that have size 1; by default, all such axes."""
    named = {checked_axis(each, x.ndim) for each in axis}

    def is_dropped(position: int, size: Size) -> bool:
        if position in named and hint_of(size) is None:
            return require_equal(size, 1, f"axis {position} of {x} cannot have size 1") == 1
        return (position in named or not named) and known_equal(size, 1)

    return reshape(x, tuple(size for i, size in enumerate(x.shape) if not is_dropped(i, size)))


@traits(Trait.VIEW, Trait.RESHAPE)
@composite
def unsqueeze(x: Tensor, axis: Ints) -> Tensor:
    """Inserts an axis of size 1 at each position, one after another."""
    shape = list(x.shape)
    for each in axis:
        shape.insert(checked_axis(each, len(shape) + 1), 1)
    return reshape(x, tuple(shape))


@traits(Trait.VIEW)
@primitive
def transpose(x: Tensor, perm: Ints) -> Tensor:
    """Axis `i` of the result is axis `perm[i]` of `x`."""
    require(len(perm) == x.ndim, f"{list(perm)} is not a permutation of the axes of {x}")
    return Tensor([x.shape[axis] for axis in checked_axes(perm, x.ndim)], x.dtype)


@primitive
def expand(x: Tensor, shape: Sizes) -> Tensor:
    """Broadcasts `x` to a shape, in which -1 keeps that axis's size."""
    message = f"cannot expand {x} to {list(shape)}"
    require(len(shape) >= x.ndim, message)
    result = _spelled_out(shape)
    for axis, size in enumerate(x.shape, len(shape) - x.ndim):
        if result[axis] == -1:
            result[axis] = size
        elif hint_of(size) is None or hint_of(result[axis]) is None:
            continue
        elif hint_of(size) == hint_of(result[axis]) and size != 1:
            result[axis] = require_equal(size, result[axis], message)
        else:
            require_equal(size, 1, message)
    return Tensor(map(extent, result), x.dtype)


@composite
def expand_as(x: Tensor, y: Tensor | None = None, target_shape: Sizes = ()) -> Tensor:
    """Broadcasts `x` to the shape of `y`, or without one to `target_shape`."""
    return expand(x, target_shape if y is None else y.shape)


@composite
def tile(x: Tensor, repeat_times: Sizes) -> Tensor:
    """Repeats the whole of `x` along each of the last axes."""
    rank = max(x.ndim, len(repeat_times))
    shape = (1,) * (rank - x.ndim) + x.shape
    repeats = (1,) * (rank - len(repeat_times)) + tuple(map(extent, repeat_times))
    single: list[Size] = []
    repeated: list[Size] = []
    for count, size in zip(repeats, shape, strict=True):
        single += [size] if count == 1 else [1, size]
        repeated += [size] if count == 1 else [count, size]
    tiles = expand(reshape(x, tuple(single)), tuple(repeated))
    return reshape(tiles, tuple(count * size for count, size in zip(repeats, shape, strict=True)))


@composite
def repeat_interleave(x: Tensor, repeats: Size, axis: int, output_size: Size = -1) -> Tensor:
    """Repeats each element along one axis."""
    require(x.ndim, "needs at least one axis")
    axis = checked_axis(axis, x.ndim)
    size = x.shape[axis]
    if output_size != -1:
        require_equal(output_size, size * repeats, f"the result's size is not {output_size}")
    copies = expand(unsqueeze(x, (axis + 1,)), replaced(x.shape, axis, size, extent(repeats)))
    return flatten(copies, axis, axis + 1)


@primitive
def concat(x: tuple[Tensor, ...], axis: int = 0) -> Tensor:
    """Joins tensors along one axis."""
    require(x and x[0].ndim, "needs at least one tensor, with at least one axis")
    axis = checked_axis(axis, x[0].ndim)
    shape, total = x[0].shape, x[0].shape[axis]
    for part in x[1:]:
        require_rank(part, len(shape), "x")
        shape = require_shape(part, replaced(shape, axis, part.shape[axis]), "x")
        total += part.shape[axis]
    return Tensor(replaced(shape, axis, total), common_dtype(*x))


@composite
def stack(x: tuple[Tensor, ...], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concat(tuple(unsqueeze(part, (axis,)) for part in x), axis)


@primitive
def flip(x: Tensor, axis: Ints) -> Tensor:
    """Reverses the order along each of the axes."""
    checked_axes(axis, x.ndim)
    return Tensor(x.shape, x.dtype)


def _image(x: Tensor, data_format: str) -> Sizes:
    """The batch, channels, height and width of `x`."""
    require_rank(x, 4, "x")
    return tuple(x.shape[data_format.index(letter)] for letter in "NCHW")


@composite
def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: Literal["NCHW", "NHWC"] = "NCHW"
) -> Tensor:
    """Moves channels into square blocks of pixels."""
    (n, channels, h, w), r = _image(x, data_format), upscale_factor
    c = exact_division(channels, r * max(r, 0), f"{channels} channels do not fill {r}x{r} blocks")
    if data_format == "NCHW":
        blocks = transpose(reshape(x, (n, c, r, r, h, w)), (0, 1, 4, 2, 5, 3))
        return reshape(blocks, (n, c, h * r, w * r))
    blocks = transpose(reshape(x, (n, h, w, c, r, r)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (n, h * r, w * r, c))


@composite
def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: Literal["NCHW", "NHWC"] = "NCHW"
) -> Tensor:
    """Moves square blocks of pixels into channels."""
    (n, c, *sides), r = _image(x, data_format), downscale_factor
    h, w = (exact_division(side, r, f"{x} does not divide into {r}x{r} blocks") for side in sides)
    if data_format == "NCHW":
        blocks = transpose(reshape(x, (n, c, h, r, w, r)), (0, 1, 3, 5, 2, 4))
        return reshape(blocks, (n, c * r * r, h, w))
    blocks = transpose(reshape(x, (n, h, r, w, r, c)), (0, 1, 3, 5, 2, 4))
    return reshape(blocks, (n, h, w, c * r * r))


@composite
def channel_shuffle(
    x: Tensor, groups: int, data_format: Literal["NCHW", "NHWC"] = "NCHW"
) -> Tensor:
    """Interleaves groups of channels."""
    channels, axis = _image(x, data_format)[1], data_format.index("C")
    each = exact_division(channels, groups, f"{channels} channels do not make {groups} groups")
    perm = (*range(axis), axis + 1, axis, *range(axis + 2, 5))
    return reshape(transpose(reshape(x, replaced(x.shape, axis, groups, each)), perm), x.shape)
