"""Shortcuts through Paddle's own Python, where tracing it would cost many steps and guards."""

import contextlib
import types

import paddle
from paddle.base import framework, unique_name
from paddle.base.dygraph.base import in_to_static_mode
from paddle.base.dygraph.tensor_patch_methods import TensorHookRemoveHelper
from paddle.base.wrapped_decorator import copy_signature
from paddle.nn import Layer
from paddle.profiler.utils import in_profiler_mode

from paddlefx.frontend.tensors import GraphBreak, TracedTensor

from .attributes import get_attribute, get_without_fallback
from .classes import class_of, find_in_class, instance_dict
from .frames import Frame
from .heap import Deferred, short_path
from .models import model
from .trace import Trace
from .values import ABSENT, Value

_TABLES = ("_parameters", "_sub_layers", "_buffers")


def _table(trace: Trace, layer: Layer, name: str) -> Value:
    """One of the dicts that `Layer.__init__` makes, taken to be the OrderedDict that it was."""
    heap, names = trace.heap, instance_dict(trace, layer)
    record = heap.objects.get(id(names))
    if record and record.shadow is None and name not in record.known and name in names:
        prefix = record.prefix if name in _TABLES else None
        table = heap.part(names[name], record.source.then(f"[{name!r}]", f"{record.prefix}{name}"))
        table.prefix, table.holds_buffers = prefix, name == "_buffers"
        record.known[name] = table.real
    return heap.force(heap.lookup(names, name))


@model(Layer.__getattr__)
def _get_member(trace: Trace, layer: Layer, name: str) -> Value:
    """A name is in one table at most, so finding it in one says that the others lack it."""
    real = vars(layer)
    likely_first = sorted(_TABLES, key=lambda table: name not in real.get(table, ()))
    for table_name in likely_first:
        table = _table(trace, layer, table_name)
        if table is not ABSENT and (value := trace.heap.lookup(table, name)) is not ABSENT:
            return value
    return get_without_fallback(trace, layer, name)


@model(Layer.__setattr__, settles=False)
def _set_member(trace: Trace, layer: Layer, name: Value, value: Value) -> Value:
    heap = trace.heap
    layer, name, value = heap.settle(layer), heap.settle(name), heap.force(value)
    names, cls = instance_dict(trace, layer), class_of(value)
    is_plain = find_in_class(trace, type(layer), name) is ABSENT
    if is_plain and cls in (int, float, str, bool) and heap.lookup(names, name) is not ABSENT:
        return heap.store(names, name, value)
    if is_plain and cls is paddle.Tensor and isinstance(value, TracedTensor):
        return _set_buffer(trace, layer, name, value)
    return trace.enter(Layer.__setattr__, (layer, name, value), {})


def _set_buffer(trace: Trace, layer: Layer, name: str, tensor: TracedTensor) -> Value:
    heap = trace.heap
    parameters, sublayers, buffers = (_table(trace, layer, table) for table in _TABLES)
    if any(
        table is ABSENT or heap.lookup(table, name) is not ABSENT
        for table in (parameters, sublayers)
    ):
        return trace.enter(Layer.__setattr__, (layer, name, tensor), {})
    trace.call(dict.pop, instance_dict(trace, layer), name, None)
    if heap.find(buffers):
        heap.history.expect_to_vary(f"{heap.objects[id(buffers)].prefix}{name}")
    if heap.lookup(buffers, name) is ABSENT:
        trace.call(set.add, get_attribute(trace, layer, "_non_persistable_buffer_names_set"), name)
    return heap.store(buffers, name, tensor)


def _has_hooks(trace: Trace, layer: Layer, name: str) -> bool:
    heap, names = trace.heap, instance_dict(trace, layer)
    record = heap.objects.get(id(names))
    hooks = names.get(name, ABSENT)
    if record and record.shadow is None and id(hooks) not in heap.objects and not hooks:
        source = record.source.then(f"[{name!r}]", f"{record.prefix}{name}")
        heap.guards.require(source, "@", "empty")
        return False
    return bool(trace.call(bool, get_attribute(trace, layer, name)))


@model(Layer.__call__, settles=False)
def _call_layer(trace: Trace, layer: Layer, /, *args: Value, **kwargs: Value) -> Value:
    layer = trace.heap.settle(layer)
    record = trace.heap.find(layer)
    names = trace.heap.history.layer_names
    path = names.of(layer, record.source.path) if record else type(layer).__name__
    for table in _TABLES:
        _table(trace, layer, table)
    trace.trains |= vars(layer).get("training") is True  # Only a hint, so it needs no guard.
    is_plain = find_in_class(trace, type(layer), "_build_once") is Layer._build_once and not any(
        _has_hooks(trace, layer, name) for name in ("_forward_pre_hooks", "_forward_post_hooks")
    )
    if is_plain:
        started = trace.begin(get_attribute(trace, layer, "forward"), args, kwargs)
    else:
        started = trace.enter(Layer.__call__, (layer, *args), kwargs)
    if type(started) is Frame:
        started.layer = short_path(path)
    return started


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


@model(unique_name.generate)
def _generate_name(trace: Trace, key: str) -> str:
    """Name a layer that is made in `forward`. One with weights breaks, and is named for real."""
    return f"{key}_compiled"
