"""Calls of the kernels that read a LoD and have no op. Compiled code hangs no LoD on a tensor."""

from typing import Any

from paddlefx.frontend.mapping.sequences import offsets_of
from paddlefx.paddle_dialect import DType, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import Arguments
from paddlefx.paddle_dialect.ops.composing import span
from paddlefx.paddle_dialect.ops.structural import WITH_LOD
from paddlefx.paddle_dialect.support.errors import require

_TAKE_COUNTS = ("psroi_pool", "roi_align", "roi_pool")
_READERS = {
    "attention_lstm": None,
    "crf_decoding": "length",
    "ctc_align": "input_length",
    "distribute_fpn_proposals": "rois_num",
    "lstm": None,
}
"""Each reads the LoD of its first operand, unless it is given this other operand."""

_KEEP_ROWS = ("attention_lstm", "crf_decoding", "lstm")

KERNELS = {*_READERS, "topk"}
"""Those that read a LoD or pass one on."""


def with_counts(kernel: str, given: Arguments) -> Arguments:
    """Paddle 1.x said which image a box belongs to by a LoD. Later kernels also take counts."""
    if kernel == "collect_fpn_proposals":
        require(given.get("multi_level_rois_num"), "it needs the number of boxes in each image")
    if kernel not in _TAKE_COUNTS or given.get("boxes_num") is not None:
        return given
    offsets = ops.cast(offsets_of(given["boxes"]), DType.INT32)
    (length,) = offsets.shape
    return given | {"boxes_num": span(offsets, 0, 1, length) - span(offsets, 0, 0, length - 1)}


def emit(
    kernel: str, given: Arguments, arguments: tuple[Any, ...], like: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    """The generic op for one of `KERNELS`."""
    x = arguments[0]
    if kernel == "crf_decoding":  # Paddle declares its labels as floats
        like = (Tensor(like[0].shape, DType.INT64),)
    if kernel in _KEEP_ROWS or (kernel == "topk" and given["axis"] % max(x.ndim, 1)):
        like = tuple(_with_rows_of(x, each) for each in like)
    if kernel in _READERS and given.get(_READERS[kernel] or "") is None:
        return ops.generic(WITH_LOD + kernel, (*arguments, offsets_of(x)), like=like)
    return ops.generic(kernel, arguments, like=like)


def _with_rows_of(x: Tensor, like: Tensor) -> Tensor:
    """A result keeps a LoD only if it is known to have as many rows."""
    return like if 0 in like.shape else Tensor((x.shape[0], *like.shape[1:]), like.dtype)
