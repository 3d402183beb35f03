"""The backward ops, on Paddle's own gradient kernels."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddlefx.lowering.kernels.tensors import PaddleTensor
from paddlefx.paddle_dialect.arguments import leaves


def conv_filter_grad(
    input: PaddleTensor,
    out_grad: PaddleTensor,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    groups: int,
    data_format: str,
) -> PaddleTensor:
    axis = data_format.index("C")
    shape = [out_grad.shape[axis], input.shape[axis] // groups, *kernel_size]
    operands = input, _C_ops.full(shape, 0, input.dtype, input.place), out_grad
    if input.ndim == 4:
        options = strides, paddings, "EXPLICIT", dilations, groups, data_format
        return _C_ops.conv2d_grad(*operands, *options)[1]
    return _C_ops.conv3d_grad(
        *operands, strides, paddings, "EXPLICIT", groups, dilations, data_format
    )[1]


def max_pool_grad(x: PaddleTensor, *arguments: Any) -> PaddleTensor:
    *leading, data_format, padding_algorithm = arguments
    kernel = _C_ops.pool2d_grad if x.ndim == 4 else _C_ops.pool3d_grad
    return kernel(x, *leading, True, data_format, "max", False, False, padding_algorithm)


def kernel_grad(
    forward: Callable[..., Any],
    arguments: list[Any],
    wanted: Sequence[int],
    out_grads: Sequence[PaddleTensor | None],
) -> list[PaddleTensor]:
    """Runs the kernel again under Paddle's autograd, which knows what its gradient needs."""
    positions, sources = itertools.count(), []

    def stand_in(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(stand_in, value))
        if isinstance(value, paddle.Tensor):
            value = value.detach()
            if next(positions) in wanted:
                value.stop_gradient = False
                sources.append(value)
        return value

    with paddle.enable_grad():
        results = zip(leaves(forward(*stand_in(arguments))), out_grads, strict=False)
    return pull_back([pair for pair in results if pair[1] is not None], sources)


def pull_back(
    seeded: Sequence[tuple[PaddleTensor, PaddleTensor]],
    sources: Sequence[PaddleTensor],
    create_graph: bool = False,
) -> list[PaddleTensor]:
    """The gradient of each source, given those of some results. It is 0 where none arrives."""
    seeded = [(result, seed) for result, seed in seeded if not result.stop_gradient]
    found = [None] * len(sources)
    if seeded:
        results, seeds = zip(*seeded, strict=True)
        found = paddle.grad(results, sources, seeds, True, create_graph, allow_unused=True)
    return [
        paddle.zeros_like(source) if gradient is None else gradient
        for source, gradient in zip(sources, found, strict=True)
    ]
