"""Scaled dot-product attention, and multi-head self-attention on top of it.

B is the batch, S the length, E the model's width, N the number of heads and H a head's width.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from paddlefx.paddle_dialect import Size, Tensor, ops
from paddlefx.paddle_dialect.ops.composing import reshaped, span
from paddlefx.paddle_dialect.passes.idioms.arithmetic import scaled
from paddlefx.paddle_dialect.passes.idioms.layers import Linear
from paddlefx.paddle_dialect.passes.idioms.views import StridedView, reshaping, view_step
from paddlefx.paddle_dialect.patterns import Idiom, Pattern, op, optional, require, through, v

L = TypeVar("L", bound=Linear)
_ROLES = "query", "key", "value"


@dataclass(frozen=True)
class DotProduct:
    """`softmax(alpha * Q @ Kᵀ + mask) @ V`, with the result transposed to [B, S, N, H]."""

    sources: tuple[Any, ...]
    """What the pattern of Q's, K's and V's source captured: a tensor, or a layer."""
    views: tuple[StridedView, ...]
    """Q, K and V, each [B, N, S, H], as views of their sources."""
    alpha: float
    mask: Tensor | None
    result: Tensor


def dot_product(source: Pattern) -> Idiom[DotProduct]:
    """Attention whose Q, K and V each come from `source` through views and scalings."""
    query, key, value = (through(view_step, source.named(r), f"{r}_steps") for r in _ROLES)
    scores = through(scaled, op.matmul(query, key, transpose_y=v.flips_key), "factors")
    weights = op.softmax(optional(scores + v.mask), v.axis)
    return Idiom(op.transpose(weights @ value, (0, 2, 1, 3)).named("result"), _read_dot_product)


def _read_dot_product(
    result: Tensor,
    flips_key: bool,
    factors: tuple[float, ...],
    axis: int,
    mask: Tensor | None = None,
    **paths: Any,
) -> DotProduct:
    require(axis in (-1, 3), "the softmax is not over the keys")
    query, key, value = (
        StridedView.of(paths[role].shape, paths[f"{role}_steps"]) for role in _ROLES
    )
    require(len(query.shape) == len(key.shape) == 4, "Q and K are not [B, N, S, H]")
    key = key if flips_key else key.transposed((0, 1, 3, 2))
    require(query.shape == key.shape == value.shape, "Q, K and V differ in shape")
    require(all(isinstance(n, int) for n in query.shape[1::2]), "the heads' sizes are not static")
    require(result.shape[2:] == query.shape[1::2], "the mask adds heads")
    require(value.factor == 1, "V is scaled")
    alpha = math.prod(factors) * query.factor * key.factor
    sources = tuple(paths[role] for role in _ROLES)
    return DotProduct(sources, (query, key, value), alpha, mask, result)


@dataclass(frozen=True)
class SelfAttention(Generic[L]):
    """Attention on three projections of `input` [B, S, E], with the heads joined again."""

    input: Tensor
    layers: tuple[L, ...]
    """Those of Q, K and V. They are one and the same if the projection is packed."""
    views: tuple[StridedView, ...]
    alpha: float
    mask: Tensor | None

    @property
    def heads(self) -> int:
        return int(self.views[0].shape[1])

    def packed(self, part: Callable[[L], Tensor]) -> Tensor:
        """From a part [..., columns] of each layer, such as its weight, make [..., 3, N, H]."""
        return ops.stack(self._by_role(part), -3)

    def standardized(self, part: Callable[[L], Tensor]) -> Tensor:
        """`packed` for a kernel that always scales by 1/√H: Q's part makes up the difference."""
        query, key, value = self._by_role(part)
        ratio = self.alpha * math.sqrt(int(self.views[0].shape[3]))
        query = query if math.isclose(ratio, 1, rel_tol=1e-7) else query * ratio
        return ops.stack((query, key, value), -3)

    def _by_role(self, part: Callable[[L], Tensor]) -> tuple[Tensor, ...]:
        pairs = zip(self.layers, self.views, strict=True)
        return tuple(_columns(part(layer), view) for layer, view in pairs)


def _columns(matrix: Tensor, view: StridedView) -> Tensor:
    """The columns of a layer's weight or bias that end up in a view, as [..., N, H]."""
    *rows, columns = matrix.shape
    _, heads, _, width = view.shape
    count = width
    if _are_adjacent(view):
        count = heads * width
    else:
        matrix = ops.reshape(matrix, (*rows, heads, columns // heads))
    if count != matrix.shape[-1]:
        matrix = span(matrix, matrix.ndim - 1, view.offset, view.offset + count)
    return reshaped(matrix, (*rows, heads, width))


def _are_adjacent(view: StridedView) -> bool:
    """Whether each head's columns follow the last one's, rather than having others between."""
    return view.shape[1] == 1 or view.strides[1] == view.shape[3]


def _splits_into_heads(view: StridedView, batch: Size, length: Size, columns: Size) -> bool:
    _, heads, _, width = view.shape
    if view.shape[::2] != (batch, length) or not isinstance(view.offset, int):
        return False
    if _are_adjacent(view):
        fits = view.offset + heads * width <= columns
        return fits and view.has_strides(length * columns, width, columns, 1)
    fits = not columns % heads and view.offset + width <= columns // heads
    return fits and view.has_strides(length * columns, columns // heads, columns, 1)


def self_attention(layer: Idiom[L]) -> Idiom[SelfAttention[L]]:
    """Self-attention up to its output projection, where `layer` makes Q, K and V."""

    def read(input: Tensor, core: DotProduct, joined: Tensor) -> SelfAttention[L]:
        batch, length, heads, width = core.result.shape
        require(input.ndim == 3, "the input is not [B, S, E]")
        require(joined.shape == (batch, length, heads * width), "the heads are not joined again")
        for source, view in zip(core.sources, core.views, strict=True):
            require(_splits_into_heads(view, *source.shape), "a projection is not split into heads")
        return SelfAttention(input, core.sources, core.views, core.alpha, core.mask)

    core = dot_product(layer(v.input))(v.input).named("core")
    return Idiom(reshaping(core).named("joined"), read)


@dataclass(frozen=True)
class MultiHead(Generic[L]):
    attention: SelfAttention[L]
    out: L


def multi_head(layer: Idiom[L]) -> Idiom[MultiHead[L]]:
    """Self-attention with its output projection."""
    source = layer(self_attention(layer)(v.input).named("attention")).named("out")
    return Idiom(source, lambda input, attention, out: MultiHead(attention, out))
