"""Calls of `paddle._C_ops`: as an op, a view or a write, and otherwise as the generic op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.base import core

from paddlefx.frontend import paddle_ops
from paddlefx.frontend.paddle_ops.adapters import Results
from paddlefx.frontend.tensors.breaks import GraphBreak
from paddlefx.frontend.tensors.generic import GenericCall
from paddlefx.frontend.tensors.tape import Tape, carries_gradient
from paddlefx.frontend.tensors.traced import TracedTensor
from paddlefx.frontend.tensors.views import VIEW_KERNELS, View
from paddlefx.frontend.tensors.writes import extend_path, require_dense, shares_memory, write
from paddlefx.paddle_dialect import DType, Tensor, lod, ops
from paddlefx.paddle_dialect.arguments import leaves
from paddlefx.paddle_dialect.definition import OPS
from paddlefx.paddle_dialect.errors import InvalidOp, Undecidable, require
from paddlefx.paddle_dialect.size_env import hint_of

_RETURN_LISTS = frozenset({"split", "split_with_num", "unstack", "meshgrid"})
_WITHOUT_GRADIENT = frozenset(
    {"argmax", "argmin", "floor_divide", "one_hot", "arange", "eye", "shape", "shape64", "numel"}
    | {"full", "full_like", "empty", "empty_like", "bitwise_and", "bitwise_or", "bitwise_xor"}
)
# Their dtype is not that of a registered kernel of their name.
_ANY_DTYPE = frozenset({"cast", "where", "numel", "shape", "shape64", "assign", "one_hot"})
# What the legacy bindings that `nn.BatchNorm(act=...)` calls do when given no attributes.
_LEGACY_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    **{f"legacy.{name}": (name,) for name in ("relu", "relu6", "sigmoid", "silu", "swish", "tanh")},
    "legacy.gelu": ("gelu", False),
    "legacy.hard_sigmoid": ("hardsigmoid", 0.2, 0.5),
    "legacy.hard_swish": ("hardswish",),
    "legacy.mish": ("mish", 20.0),
}
_REGISTERED_AS = {"linear": "matmul", "hardshrink": "hard_shrink"}


def call_kernel(tape: Tape, kernel: str, *args: Any) -> Any:
    if kernel in _IRREGULAR:
        return _IRREGULAR[kernel](tape, *args)
    if kernel in _LEGACY_ACTIVATIONS and len(args) == 1:
        name, *attributes = _LEGACY_ACTIVATIONS[kernel]
        return _compute(tape, name, (*args, *attributes))
    if kernel.endswith("_"):
        return _in_place(tape, kernel, *args)
    if kernel in VIEW_KERNELS and args and isinstance(args[0], TracedTensor):
        step = _view_step(tape, kernel, *args)
        if step is not None:
            return tape.view(args[0], step)
    return _compute(tape, kernel, args)


def _compute(tape: Tape, kernel: str, args: Sequence[Any]) -> Any:
    """Tensors with memory of their own, in the structure that the binding returns."""
    values, place = tape.operands(args), tape.place_for(args)
    try:
        results = _modelled(tape, kernel, values, place)
    except InvalidOp:
        return _generic(tape, kernel, args, values, place)
    passes = tape.passes_gradient(args)

    def stand_in(value: Tensor) -> TracedTensor:
        is_cut = kernel in _WITHOUT_GRADIENT or value.dtype is DType.BOOL
        return _result(tape, value, place, passes, passes and not is_cut)

    if isinstance(results, Tensor):
        return stand_in(results)
    return (list if kernel in _RETURN_LISTS else tuple)(map(stand_in, results))


def _result(
    tape: Tape, value: Tensor, place: core.Place, could_pass: bool, passes: bool
) -> TracedTensor:
    """The graph lets gradients follow data, so where Paddle stops one it must say so."""
    if could_pass and not passes and carries_gradient(value.dtype):
        value = ops.detach(value) if value.producer and value.producer.operands else value
    return tape.fresh(value, place, passes)


def _modelled(tape: Tape, kernel: str, values: tuple[Any, ...], place: core.Place) -> Results:
    name = kernel.removeprefix("legacy.")
    if name in lod.CAPTURES:
        return _call_with_pairs(lod.CAPTURES[name], values, is_legacy=name != kernel)
    if name in ("quantize_linear", "dequantize_linear") and name != kernel:
        return _call_with_pairs(paddle_ops.KERNELS[name], values, is_legacy=True)
    require(not _is_fused(kernel), "a fused op leaves out some of its kernel's arguments")
    results = paddle_ops.emit(kernel, values, tape.known.numbers)
    require(_has_kernel(kernel, _deciding_dtype(values, results), place), "eager has no kernel")
    return results


def _is_fused(kernel: str) -> bool:
    return kernel in OPS and ".fused." in OPS[kernel].body.__module__


def _call_with_pairs(
    function: Callable[..., Results], values: tuple[Any, ...], is_legacy: bool
) -> Results:
    """A legacy binding takes its tensors, then each attribute's name and value."""
    names = (at for at, value in enumerate(values) if is_legacy and isinstance(value, str))
    first = next(names, len(values))
    attributes = dict(zip(values[first::2], values[first + 1 :: 2], strict=False))
    try:
        return function(*values[:first], **attributes)
    except TypeError as error:
        raise InvalidOp(str(error)) from error


def _deciding_dtype(values: tuple[Any, ...], results: object) -> DType:
    """The dtype by which Paddle picks a kernel, once it has made its casts."""
    result: Tensor = next(leaves(results))
    first = next((leaf for leaf in leaves(values) if isinstance(leaf, Tensor)), result)
    return result.dtype if result.dtype.is_float and first.dtype is not DType.BOOL else first.dtype


def _has_kernel(kernel: str, dtype: DType, place: core.Place) -> bool:
    """Where Paddle has no kernel for a dtype it raises, and so must we."""
    if kernel in _ANY_DTYPE or kernel.endswith("_like"):
        return True
    keys = _registry().get(_REGISTERED_AS.get(kernel, kernel), ())
    backend = "(CPU," if place.is_cpu_place() else "("
    return any(key.startswith(backend) and key.endswith(f" {dtype})") for key in keys)


@functools.cache
def _registry() -> dict[str, list[str]]:
    registry: dict[str, list[str]] = core._get_registered_phi_kernels("function")
    return registry


def _generic(
    tape: Tape, kernel: str, args: Sequence[Any], values: tuple[Any, ...], place: core.Place
) -> Any:
    tensors = [leaf for leaf in leaves(tuple(args)) if isinstance(leaf, TracedTensor)]
    gradients = [tape.passes_gradient(tensor) for tensor in tensors]
    call = GenericCall(tape, kernel, values, gradients, place)
    outcome = call.outcome
    if outcome.written not in ([], [0] if kernel.endswith("_") else []):
        raise GraphBreak(f"{kernel} changes its operands")
    may_view = len(outcome.results) == 1 and tensors and tensors[0] is args[0]
    if (
        may_view
        and not kernel.endswith("_")
        and shares_memory(outcome.results[0], outcome.operands[0])
    ):
        return _generic_view(tape, kernel, tensors[0], call)
    emitted = iter(call.emit())

    def stand_in(real: object) -> object:
        if isinstance(real, list | tuple):
            return type(real)(map(stand_in, real))
        if not isinstance(real, paddle.Tensor):
            return real
        return _result(tape, next(emitted), place, any(gradients), not real.stop_gradient)

    return stand_in(outcome.returned)


def _generic_view(tape: Tape, kernel: str, base: TracedTensor, call: GenericCall) -> TracedTensor:
    if kernel == "as_strided":
        if base.path:
            raise GraphBreak("as_strided reads the memory behind a view")
        require_dense(tape, base.storage)
    step = View(kernel, call.arguments[1:], call.types[0])
    is_cut = call.outcome.results[0].stop_gradient and tape.passes_gradient(base)
    return tape.view(base, *([View("detach")] if is_cut else []), step)


def _view_step(tape: Tape, kernel: str, base: TracedTensor, *args: Any) -> View | None:
    """None if the dialect cannot say what the view is."""
    try:
        arguments = paddle_ops.KERNELS[kernel].bind(
            Tensor(base.shape, base.dtype), *tape.operands(args), read=tape.known.numbers
        )
        step = View(kernel, tuple(arguments.values())[1:])
        if kernel == "squeeze":
            _require_known_rank(base, step.arguments[0])
        step.infer(Tensor(base.shape, base.dtype))
    except InvalidOp:
        return None
    return step


def _require_known_rank(base: TracedTensor, axes: Sequence[int]) -> None:
    named = [base.shape[axis] for axis in axes if -base.ndim <= axis < base.ndim]
    if any(hint_of(size) is None for size in named or base.shape):
        raise Undecidable("the rank that squeeze leaves depends on data")


def _in_place(tape: Tape, kernel: str, *args: Any) -> TracedTensor:
    functional = kernel.removesuffix("_")
    target: TracedTensor = args[1 if functional == "where" else 0]
    if functional in VIEW_KERNELS and (step := _view_step(tape, functional, *args)) is not None:
        extend_path(tape, target, step)
        return target
    if not hasattr(paddle._C_ops, functional):
        functional = kernel
    if (kernel in (functional, "set_") and kernel != "exponential_") or functional in VIEW_KERNELS:
        raise GraphBreak(f"{kernel} changes its operands")
    for other in leaves(args):
        is_alias = isinstance(other, TracedTensor) and other.storage is target.storage
        if is_alias and other.path != target.path:
            raise GraphBreak(f"{kernel} reads another view of the memory that it writes")
    result = _compute(tape, functional, args)
    if not isinstance(result, TracedTensor):
        raise GraphBreak(f"{kernel} changes its operands")
    return overwrite(tape, target, result)


def overwrite(tape: Tape, target: TracedTensor, source: TracedTensor) -> TracedTensor:
    write(tape, target, tape.read(source), tape.passes_gradient(source))
    return target


def _fill_(tape: Tape, x: TracedTensor, value: object) -> TracedTensor:
    filled = _compute(tape, "fill", (x, value)).value
    has_gradient = tape.passes_gradient(x)
    if has_gradient:
        # The old values still get a gradient, of zero.
        filled = ops.where(ops.full(x.shape, True, DType.BOOL), filled, tape.read(x))
    write(tape, x, filled, has_gradient)
    return x


def _into_first(kernel: str) -> Callable[..., TracedTensor]:
    return lambda tape, out, *args: _replace(tape, out, _compute(tape, kernel, args))


def _replace(tape: Tape, out: TracedTensor, source: TracedTensor) -> TracedTensor:
    """These kernels give `out` the shape of what they write."""
    if source.shape != out.shape and not _same_shape(source, out):
        raise GraphBreak("an assignment changes the shape of a tensor")
    return overwrite(tape, out, source)


def _same_shape(a: TracedTensor, b: TracedTensor) -> bool:
    return a.ndim == b.ndim and not any(m - n for m, n in zip(a.shape, b.shape, strict=True))


def _assign_value_(
    tape: Tape, out: TracedTensor, shape: Sequence[int], dtype: Any, values: Any, place: object
) -> TracedTensor:
    array = np.array(values, tape.operands(dtype).numpy).reshape(shape)
    return _replace(tape, out, tape.fresh(tape.constant(array), out.place))


def _unbind(tape: Tape, x: TracedTensor, axis: int = 0) -> Any:
    if not -x.ndim <= axis < x.ndim:
        return _compute(tape, "unbind", (x, axis))
    axes = (axis % x.ndim,)
    steps = [View("slice", (axes, (at,), (at + 1,), (), axes)) for at in range(int(x.shape[axis]))]
    return [tape.view(x, step) for step in steps]


def _batch_norm(
    tape: Tape, x: TracedTensor, mean: TracedTensor, variance: TracedTensor, *rest: Any
) -> tuple[TracedTensor | None, ...]:
    """The kernel overwrites the running statistics. What it saves for backward is not made."""
    try:
        values = tape.operands((x, mean, variance, *rest))
        result, *statistics = leaves(_modelled(tape, "batch_norm", values, x.place))
    except InvalidOp as error:
        raise GraphBreak(error.message, raises=True) from None
    for tensor, value in zip((mean, variance), statistics, strict=False):
        write(tape, tensor, ops.detach(value) if tape.tracks_gradients else value)
    output = tape.fresh(result, x.place, tape.passes_gradient((x, *rest)))
    return output, mean, variance, None, None, None


def _rnn(tape: Tape, x: TracedTensor, states: Any, weights: Any, *rest: Any) -> Any:
    lengths, _dropout_state, *options = rest
    result = _compute(tape, "rnn", (x, states, weights, lengths, None, *options))
    if isinstance(result[-1], list):
        return result
    return result[0], None, list(result[1:])


_IRREGULAR: dict[str, Callable[..., Any]] = {
    "assign_out_": lambda tape, x, out: _replace(tape, out, _compute(tape, "assign", (x,))),
    "assign_value_": _assign_value_,
    "batch_norm": _batch_norm,
    "fill_": _fill_,
    "full_": _into_first("full"),
    "rnn": _rnn,
    "share_data": lambda tape, x: tape.view(x, View("detach")),
    "unbind": _unbind,
}
