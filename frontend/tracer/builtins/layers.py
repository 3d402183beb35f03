"""Shortcuts through `Layer`, where tracing its Python would cost many steps and guards."""

import paddle
from paddle.base import unique_name
from paddle.nn import Layer

from paddlefx.frontend.tracer.builtins.attributes import get_attribute, get_without_fallback
from paddlefx.frontend.tracer.builtins.classes import class_of, find_in_class, instance_dict
from paddlefx.frontend.tracer.builtins.models import model
from paddlefx.frontend.tracer.guards.heap import short_path
from paddlefx.frontend.tracer.interpreter.frames import Frame
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Value
from paddlefx.frontend.tracer.tensors import TracedTensor
from paddlefx.frontend.tracer.trace import Trace

_TABLES = ("_parameters", "_sub_layers", "_buffers")


def _table(trace: Trace, layer: Layer, name: str) -> Value:
    """One of the dicts that `Layer.__init__` makes, taken to be the OrderedDict that it was."""
    heap, names = trace.heap, instance_dict(trace, layer)
    record = heap.objects.get(id(names))
    if record and record.shadow is None and name not in record.known and name in names:
        prefix = record.prefix if name in _TABLES else None
        source = record.source.then(f"[{name!r}]", f"{record.prefix}{name}")
        table = heap.part(names[name], record.holding(source))
        table.prefix, table.holds_buffers = prefix, name == "_buffers"
        record.known[name] = table.real
    return heap.force(heap.lookup(names, name))


@model(Layer.__getattr__)
def _get_member(trace: Trace, layer: Layer, name: str) -> Value:
    """A name is in one table at most, so a hit in one needs no guard on the others."""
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
    is_unseen = record and record.shadow is None and name not in record.known
    if record and is_unseen and id(hooks) not in heap.objects and not hooks:
        source = record.holding(record.source.then(f"[{name!r}]", f"{record.prefix}{name}"))
        heap.guards.variable(source)  # so that it is part of the footprint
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


@model(unique_name.generate)
def _generate_name(trace: Trace, key: str) -> str:
    """Name a layer that is made in `forward`. One with weights causes a graph break."""
    return f"{key}_compiled"
