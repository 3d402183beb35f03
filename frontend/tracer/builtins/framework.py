"""Paddle's modes and flags, and the calls that can be deferred until the graph has run."""

import contextlib
import types

import paddle
from paddle.base import framework
from paddle.base.dygraph.base import in_to_static_mode
from paddle.base.dygraph.tensor_patch_methods import TensorHookRemoveHelper
from paddle.base.wrapped_decorator import copy_signature
from paddle.profiler.utils import in_profiler_mode

from paddlefx.frontend.tracer.builtins.models import model
from paddlefx.frontend.tracer.guards.heap import Deferred
from paddlefx.frontend.tracer.interpreter.values import Value
from paddlefx.frontend.tracer.tensors import GraphBreak, TracedTensor
from paddlefx.frontend.tracer.trace import Trace


def _declare_gradient_call(name: str, result: type) -> None:
    """These matter only to `backward`, so they can wait until the tensor is real."""
    method = getattr(paddle.Tensor, name)

    @model(method)
    def defer(trace: Trace, tensor: TracedTensor, *args: Value, **kwargs: Value) -> Value:
        trace.heap.recorder.observe_gradient(tensor)
        trace.deferred.append(call := Deferred(method, (tensor, *args, *kwargs.values()), result))
        return None if result is types.NoneType else call


_declare_gradient_call("register_hook", TensorHookRemoveHelper)
_declare_gradient_call("retain_grads", types.NoneType)


def _declare_query(function: Value) -> None:
    """These read a mode of Paddle's that traced code cannot change without a break."""
    model(function)(lambda trace: trace.heap.query(function))


for _query in (
    framework._current_expected_place,
    framework._current_expected_place_,
    framework.in_dygraph_mode,
    framework.in_dynamic_or_pir_mode,
    framework.in_pir_mode,
    in_profiler_mode,
    in_to_static_mode,
    paddle.get_default_dtype,
):
    _declare_query(_query)


def _declare_fixed(function: Value) -> None:
    model(function)(lambda trace: function())


for _name, _function in [*vars(framework.core).items(), *vars(paddle.device).items()]:
    if _name.startswith("is_compiled_with") and "custom" not in _name:
        _declare_fixed(_function)


def _flag(name: str) -> Value:
    return framework._global_flags_[name]


@model(type(framework._global_flags_).__getitem__.__func__)
def _get_flag(trace: Trace, _: Value, name: str) -> Value:
    return trace.heap.query(_flag, name)


@model(framework.switch_device)
def _switch_device(trace: Trace, device: Value) -> None:
    """`device_guard` affects only static graphs."""


@model(paddle.get_flags)
def _get_flags(trace: Trace, flags: Value) -> Value:
    names = trace.plain(flags)
    known = trace.native(paddle.get_flags, names)
    return {name: trace.heap.query(_flag, name) for name in known}


def _amp_is_off() -> bool:
    return bool(framework.core._get_amp_attrs()._amp_level == framework.core.AmpLevel.O0)


@model(paddle.amp.amp_guard)
def _amp_guard(trace: Trace, enable: Value = True, *args: Value, **kwargs: Value) -> Value:
    """Models wrap their sensitive parts in `auto_cast(False)`, which mostly changes nothing."""
    if trace.call(bool, enable) or not trace.heap.query(_amp_is_off):
        raise GraphBreak("auto_cast changes the AMP mode", "enter it outside the compiled function")
    return contextlib.nullcontext()


@model(framework._dygraph_place_guard)
def _place_guard(trace: Trace, place: Value) -> Value:
    """`Tensor.to` makes the tensor's own place the default, which it usually is already."""
    if str(place) != str(trace.heap.query(framework._current_expected_place_)):
        raise GraphBreak(f"the default device changes to {place}")
    return contextlib.nullcontext()


@model(framework.GlobalThreadLocal.__setattr__)
def _switch_mode(trace: Trace, _: Value, name: str, value: Value) -> None:
    raise GraphBreak(f"this changes Paddle's {name.strip('_')}")


@model(copy_signature)
def _copy_signature(trace: Trace, source: Value, wrapper: Value) -> None:
    """Its callers also set `__wrapped__`, which gives the same signature."""
