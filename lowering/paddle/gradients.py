"""The backward ops, on Paddle's own gradient kernels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import paddle
from paddle import _C_ops

from paddlefx.lowering.paddle.autograd import attach, is_inside_paddle_grad
from paddlefx.lowering.paddle.tensors import PaddleTensor
from paddlefx.paddle_dialect.ir.arguments import leaves
from paddlefx.paddle_dialect.support.errors import PaddlefxError

_Seeded: TypeAlias = list[tuple[PaddleTensor, PaddleTensor]]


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
    out_grads: list[PaddleTensor | None],
) -> Sequence[PaddleTensor]:
    """Runs the kernel again under Paddle's autograd, which knows what its gradient needs."""
    tensors = _tensors([arguments, out_grads])
    stand_ins = [_leaf(tensor, position in wanted) for position, tensor in enumerate(tensors)]
    kernel = _Kernel(forward, arguments, wanted, out_grads)
    gradients = _gradients(kernel.seeded(stand_ins), [stand_ins[position] for position in wanted])
    tracked = [tensor for tensor in tensors if not tensor.stop_gradient]
    return attach(kernel, tracked, gradients) if tracked and paddle.is_grad_enabled() else gradients


@dataclass
class _Kernel:
    """A call of `kernel_grad`. As a pullback, it gives the gradient of that gradient."""

    forward: Callable[..., Any]
    arguments: list[Any]
    wanted: Sequence[int]
    out_grads: list[PaddleTensor | None]

    def seeded(self, stand_ins: Sequence[PaddleTensor]) -> _Seeded:
        """Each result of the kernel and its gradient, with other tensors in their places."""
        arguments, out_grads = _refilled([self.arguments, self.out_grads], iter(stand_ins))
        with paddle.enable_grad():
            return _reached(leaves(self.forward(*arguments)), out_grads)

    def __call__(
        self, seeds: Sequence[PaddleTensor | None], create_graph: bool, is_last: bool
    ) -> list[PaddleTensor]:
        if is_inside_paddle_grad():
            raise PaddlefxError(
                "paddle.grad cannot differentiate the gradient of an op that was left to Paddle: "
                "use backward(), or move that op out of the compiled function"
            )
        tensors = _tensors([self.arguments, self.out_grads])
        stand_ins = [_leaf(tensor, not tensor.stop_gradient) for tensor in tensors]
        results, out_grads = zip(*self.seeded(stand_ins), strict=True)
        sources = [stand_ins[position] for position in self.wanted]
        with paddle.enable_grad():
            first = paddle.grad(results, sources, out_grads, create_graph=True, allow_unused=True)
        return _gradients(_reached(first, seeds), [x for x in stand_ins if not x.stop_gradient])


def _tensors(tree: Any) -> list[PaddleTensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, paddle.Tensor)]


def _refilled(tree: Any, tensors: Iterator[PaddleTensor]) -> Any:
    if isinstance(tree, list):
        return [_refilled(branch, tensors) for branch in tree]
    return next(tensors) if isinstance(tree, paddle.Tensor) else tree


def _leaf(tensor: PaddleTensor, is_wanted: bool) -> PaddleTensor:
    leaf = tensor.detach()
    leaf.stop_gradient = not is_wanted
    return leaf


def _reached(results: Iterable[PaddleTensor | None], seeds: Iterable[Any]) -> _Seeded:
    return [
        (result, seed)
        for result, seed in zip(results, seeds, strict=False)
        if seed is not None and result is not None and not result.stop_gradient
    ]


def _gradients(seeded: _Seeded, sources: Sequence[PaddleTensor]) -> list[PaddleTensor]:
    """Not by `paddle.grad`, which may be running already."""
    if seeded:
        paddle.autograd.backward([result for result, _ in seeded], [seed for _, seed in seeded])
    return [paddle.zeros_like(x) if x.grad is None else x.grad.detach() for x in sources]
