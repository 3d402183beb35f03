"""Paddle's functions and tensor methods in PyTorch's terms. Each takes Paddle's arguments."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import paddle
import torch
from torch.nn import functional


class Unmapped(Exception):
    """Names an op, or an option of one, that has no counterpart here."""


def only(expected: object, given: object, what: str) -> None:
    if given != expected:
        raise Unmapped(f"{what}={given!r}")


def torch_dtype(dtype: Any) -> Any:
    if isinstance(dtype, type | np.dtype):
        dtype = np.dtype(dtype).name
    if isinstance(dtype, str | paddle.dtype):
        return getattr(torch, str(dtype).removeprefix("paddle."))
    return dtype


def torch_tensor(tensor: Any) -> Any:
    is_bfloat16 = tensor.dtype == paddle.bfloat16
    array = (tensor.astype("float32") if is_bfloat16 else tensor).numpy()
    copy = torch.tensor(array, dtype=torch_dtype(tensor.dtype))
    is_parameter = isinstance(tensor, paddle.base.framework.EagerParamBase)
    return torch.nn.Parameter(copy, not tensor.stop_gradient) if is_parameter else copy


def recorded(function: Callable[..., Any], *args: Any) -> Any:
    """One node that makes the call, for a function that must see real values."""
    tracer = next(arg.tracer for arg in args if isinstance(arg, torch.fx.Proxy))
    return tracer.create_proxy("call_function", function, args, {})


def _sizes(sizes: Any) -> Any:
    """Paddle also takes a list of sizes as a tensor."""
    if isinstance(sizes, torch.fx.Proxy):
        return recorded(_sizes, sizes)
    return sizes.tolist() if isinstance(sizes, torch.Tensor) else sizes


def _reshape(x: Any, shape: Any, *more: Any) -> Any:
    sizes = [shape, *more] if more else _sizes(shape)
    if isinstance(sizes, torch.fx.Proxy):
        return recorded(_reshape, x, sizes)
    if isinstance(sizes, list | tuple):  # in Paddle, 0 keeps a dimension
        sizes = [
            x.shape[i] if type(size) is int and size == 0 else size for i, size in enumerate(sizes)
        ]
    return x.reshape(sizes)


def _split(x: Any, num_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(num_or_sections := _sizes(num_or_sections), torch.fx.Proxy):
        return recorded(_split, x, num_or_sections, axis)
    if isinstance(num_or_sections, int):
        return torch.chunk(x, num_or_sections, axis)
    rest = x.shape[axis] - sum(size for size in num_or_sections if not _is_minus_one(size))
    return torch.split(x, [rest if _is_minus_one(s) else s for s in num_or_sections], axis)


def _is_minus_one(size: Any) -> bool:
    return type(size) is int and size == -1


def _squeeze(x: Any, axis: Any = None) -> Any:
    is_all = axis is None or (isinstance(axis, list | tuple) and not axis)
    return x.squeeze() if is_all else x.squeeze(axis)


def _unsqueeze(x: Any, axis: Any) -> Any:
    if isinstance(axis := _sizes(axis), torch.fx.Proxy):
        return recorded(_unsqueeze, x, axis)
    for each in [axis] if isinstance(axis, int) else axis:
        x = x.unsqueeze(each)
    return x


def _transpose(x: Any, perm: Any, other: int | None = None) -> Any:
    return x.permute(perm) if other is None else x.transpose(perm, other)


def _matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    def turned(operand: Any) -> Any:
        return operand.transpose(-1, operand.ndim - 2)  # unlike `mT`, this takes a vector

    return (turned(x) if transpose_x else x) @ (turned(y) if transpose_y else y)


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    return x.clone() if min is None and max is None else x.clamp(min, max)


def _dropout(
    x: Any, p: float = 0.5, axis: Any = None, training: bool = True, mode: str = "upscale_in_train"
) -> Any:
    only(None, axis, "dropout with axis")
    dropped = functional.dropout(x, p, training)
    return dropped if mode == "upscale_in_train" else dropped * (1 - p)


def _hardsigmoid(x: Any, slope: float = 1 / 6, offset: float = 0.5) -> Any:
    return (x * slope + offset).clamp(0, 1)


def _channel_shuffle(x: Any, groups: int, data_format: str = "NCHW") -> Any:
    only("NCHW", data_format, "channel_shuffle with data_format")
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def _arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    bounds = (0, start) if end is None else (start, end)
    return partial(torch.arange, *bounds, step, dtype=torch_dtype(dtype))


def _filled(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda shape, dtype=None: partial(function, _sizes(shape), dtype=torch_dtype(dtype))


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=None, keepdim=False: function(x, () if axis is None else axis, keepdim)


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


_SAME_IN_TORCH = "abs clone cos detach erf exp floor log neg rsqrt sigmoid sin sqrt square tanh"
_SAME_IN_FUNCTIONAL = "hardswish mish relu relu6 silu"

# A `partial` stands for a call that is to be recorded though no argument is a proxy.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(torch, name)) for name in _SAME_IN_TORCH.split()},
    **{name: _unary(getattr(functional, name)) for name in _SAME_IN_FUNCTIONAL.split()},
    "add": _binary(operator.add),
    "subtract": _binary(operator.sub),
    "multiply": _binary(operator.mul),
    "divide": _binary(operator.truediv),
    "pow": _binary(operator.pow),
    "maximum": _binary(torch.maximum),
    "minimum": _binary(torch.minimum),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "sum": lambda x, axis=None, dtype=None, keepdim=False: x.sum(
        axis, keepdim, dtype=torch_dtype(dtype)
    ),
    "swish": _unary(functional.silu),
    "gelu": lambda x, approximate=False: functional.gelu(
        x, approximate="tanh" if approximate in (True, "tanh") else "none"
    ),
    "leaky_relu": lambda x, negative_slope=0.01: functional.leaky_relu(x, negative_slope),
    "hardsigmoid": _hardsigmoid,
    "softmax": lambda x, axis=-1, dtype=None: x.softmax(axis, torch_dtype(dtype)),
    "log_softmax": lambda x, axis=-1, dtype=None: x.log_softmax(axis, torch_dtype(dtype)),
    "normalize": lambda x, p=2, axis=1, epsilon=1e-12: functional.normalize(x, p, axis, epsilon),
    "clip": _clip,
    "where": lambda condition, x, y: torch.where(condition, x, y),
    "dropout": _dropout,
    "matmul": _matmul,
    "linear": lambda x, weight, bias=None: functional.linear(x, weight.mT, bias),
    "reshape": _reshape,
    "flatten": lambda x, start_axis=0, stop_axis=-1: x.flatten(start_axis, stop_axis),
    "transpose": _transpose,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "expand": lambda x, shape: x.expand(_sizes(shape)),
    "tile": lambda x, repeat_times: x.tile(_sizes(repeat_times)),
    "concat": lambda x, axis=0: torch.cat(x, axis),
    "stack": lambda x, axis=0: torch.stack(x, axis),
    "split": _split,
    "chunk": lambda x, chunks, axis=0: torch.chunk(x, chunks, axis),
    "channel_shuffle": _channel_shuffle,
    "astype": lambda x, dtype: x.to(torch_dtype(dtype)),
    "cast": lambda x, dtype: x.to(torch_dtype(dtype)),
    "shape": lambda input: recorded(torch.tensor, input.shape),
    "arange": _arange,
    "zeros": _filled(torch.zeros),
    "ones": _filled(torch.ones),
    "zeros_like": lambda x, dtype=None: torch.zeros_like(x, dtype=torch_dtype(dtype)),
    "ones_like": lambda x, dtype=None: torch.ones_like(x, dtype=torch_dtype(dtype)),
}

ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "shape": lambda x: recorded(list, x.shape),  # PyTorch's is a tuple
    "ndim": lambda x: x.ndim,
    "dtype": lambda x: x.dtype,
    "size": lambda x: x.numel(),
    "T": lambda x: x.T,
}
