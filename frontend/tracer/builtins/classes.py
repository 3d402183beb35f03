"""Looks up what a class defines, and binds what is found."""

import types

from paddle.nn import Layer

from paddlefx.frontend.tracer.guards import kinds
from paddlefx.frontend.tracer.guards.checks import GuardSource
from paddlefx.frontend.tracer.guards.definitions import namespace_of
from paddlefx.frontend.tracer.guards.heap import Deferred, DynamicScalar, ExternalObject, LazyValue
from paddlefx.frontend.tracer.interpreter.generators import Generator
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Raised, Value
from paddlefx.frontend.tracer.tensors import GraphBreak, Symbolic, TracedTensor
from paddlefx.frontend.tracer.trace import Trace

_IMMUTABLE_FLAG = 1 << 8
_HEAP_TYPE_FLAG = 1 << 9

FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_FROM_PYBIND = (types.BuiltinFunctionType, kinds.PYBIND_METHOD)
_FUNCTION_OF = {
    cls: vars(cls)[name]
    for cls, name in [(classmethod, "__func__"), (staticmethod, "__func__"), (property, "fget")]
}
_NONE = LazyValue(GuardSource(("None",), "None", variable="None"), None, None)


def class_of(value: Value) -> type:
    """What `type(value)` gives in the traced program."""
    cls = type(value)
    if cls is DynamicScalar:
        return type(value.real)
    if cls is Generator:
        return types.GeneratorType
    if issubclass(cls, (TracedTensor, Symbolic, kinds.Identity, Deferred)):
        stood_for: type = value.python_type
        return stood_for
    return cls


def is_fixed(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_FLAG) or not cls.__flags__ & _HEAP_TYPE_FLAG


def class_namespace(trace: Trace, cls: type) -> ExternalObject:
    heap, record = trace.heap, trace.heap.pin(cls)
    if vars not in record.notes:
        names = vars(cls)
        record.notes[vars] = heap.pin(names, cls.__name__)
        record.notes[vars].prefix = f"{cls.__name__}."
    namespace: ExternalObject = record.notes[vars]
    return namespace


def find_in_class(trace: Trace, cls: type, name: str, *, after: type | None = None) -> Value:
    """Return the first definition of a name along the method resolution order, or ABSENT."""
    bases = cls.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        found = base.__dict__.get(name, ABSENT)
        if not kinds.is_library(kinds.module_of(base)) or _may_change(base, name, found):
            found = trace.heap.force(trace.heap.lookup(class_namespace(trace, base).real, name))
        else:
            if not is_fixed(base):
                path = f"{base.__name__}.{name}"
                trace.heap.guards.require_definition(namespace_of(base), name, found, path)
            if found is not ABSENT and not kinds.is_constant(found):
                trace.heap.pin(found, name).source.trusted |= not isinstance(found, type)
        if found is not ABSENT:
            return found
    return ABSENT


def _may_change(library_class: type, name: str, found: Value) -> bool:
    """Libraries keep settings in their classes, and users put in functions of their own."""
    if type(found) is types.FunctionType and not kinds.is_library_function(found):
        return True
    if found is ABSENT or is_fixed(library_class) or name.startswith("__"):
        return False
    return name == "forward" or not (callable(found) or hasattr(type(found), "__get__"))


def is_data_descriptor(trace: Trace, found: Value) -> bool:
    cls = class_of(found)
    return cls not in _METHODS and any(
        find_in_class(trace, cls, name) is not ABSENT for name in ("__set__", "__delete__")
    )


def bind_to(trace: Trace, found: Value, owner: Value, cls: type) -> Value:
    """Apply the descriptor protocol. `owner` is ABSENT when the lookup was on the class itself."""
    kind = type(found)
    if kind is staticmethod:
        return trace.heap.load_field(found, _FUNCTION_OF[kind])
    if kind is classmethod:
        return types.MethodType(trace.heap.load_field(found, _FUNCTION_OF[kind]), cls)
    if kind is types.ClassMethodDescriptorType:
        return types.MethodType(found, cls)
    if kind is kinds.PYBIND_METHOD:
        return found.__func__ if owner is ABSENT else method_of(found.__func__, owner)
    getter = find_in_class(trace, class_of(found), "__get__")
    if type(getter) is types.FunctionType:
        return trace.call(getter, found, None if owner is ABSENT else owner, cls)
    if getter is ABSENT or owner is ABSENT:
        return found
    if isinstance(found, property):
        function = trace.heap.load_field(found, _FUNCTION_OF[property])
        if type(function) in _FROM_PYBIND and class_of(owner) is type(owner):
            return trace.heap.load_field(owner, found)  # How pybind11 shows a C++ member.
        return trace.call(function, owner)
    if kind in FIELDS or kind.__name__ == "_tuplegetter":
        return _read_field(trace, found, owner)
    if callable(found):
        return method_of(found, owner)
    raise GraphBreak(f"the descriptor {kind.__name__} cannot be traced")


def method_of(function: Value, owner: Value) -> Value:
    # A method cannot be bound to None, but it can to what reads as None.
    return types.MethodType(function, _NONE if owner is None else owner)


def _read_field(trace: Trace, descriptor: Value, owner: Value) -> Value:
    if type(descriptor) not in FIELDS:
        return descriptor.__get__(trace.heap.contents(owner))
    name = descriptor.__name__
    if name == "__class__":
        return class_of(owner)
    if name == "__dict__" and not isinstance(owner, type):
        return instance_dict(trace, owner)
    if isinstance(owner, TracedTensor):
        trace.heap.recorder.origin = trace.origin
        return trace.heap.recorder.get(owner, name)
    if isinstance(owner, type):
        return _field_of_class(trace, descriptor, owner)
    if type(owner) is Generator:
        raise GraphBreak(f"a generator's {name} cannot be traced")
    if name == "__traceback__":
        raise GraphBreak("an exception's traceback is read")
    if isinstance(owner, Symbolic | DynamicScalar):
        return trace.native(getattr, trace.heap.settle(owner), name)
    value = trace.heap.load_field(owner, descriptor)
    if value is ABSENT:
        raise missing(owner, name)
    return value


def _field_of_class(trace: Trace, descriptor: Value, cls: type) -> Value:
    if descriptor.__name__ == "__dict__":
        return class_namespace(trace, cls).real
    value = trace.native(descriptor.__get__, cls)
    if isinstance(value, dict):
        trace.heap.pin(value, f"{cls.__name__}.{descriptor.__name__}")
    return value


def instance_dict(trace: Trace, owner: Value) -> Value:
    """Return an object's `__dict__`, or None if it has none."""
    heap = trace.heap
    external = heap.find(owner)
    if external is None:
        return None if isinstance(owner, _STAND_INS) else dict_of(owner)
    if vars not in external.notes:
        names = external.notes[vars] = dict_of(external.real)
        path = external.source.path
        if isinstance(owner, types.ModuleType):
            heap.pin(names, path).prefix = ""
        elif names is not None:
            is_plain = type(type(external.real).__getattribute__) is not types.FunctionType
            source = (
                external.source.then(".__dict__")
                if is_plain
                else heap.guards.call(dict_of, f"{path}.__dict__", external.source)
            )
            if is_plain and issubclass(type(external.real), Layer):
                source.held_by(external.source)
            heap.part(names, source, f"{path}.")
    return external.notes[vars]


_STAND_INS = (TracedTensor, Symbolic, DynamicScalar, Generator, kinds.Identity, Deferred)


def dict_of(owner: Value) -> Value:
    """Fetch a `__dict__`, or None, without running any Python of the owner's class."""
    if isinstance(owner, types.MethodType | super):
        return None
    fetchers = (vars(cls).get("__getattribute__") for cls in type(owner).__mro__)
    fetch = next(found for found in fetchers if type(found) is types.WrapperDescriptorType)
    try:
        return fetch(owner, "__dict__")
    except AttributeError:
        return None


def call_by_name(name: str, owner: Value, *args: Value) -> Value:
    return getattr(owner, name)(*args)


def symbolic_method(owner: Value, name: str) -> Value:
    """A method that a symbolic value has in common with its type, and answers for itself."""
    if (
        isinstance(owner, Symbolic)
        and name != "__getattr__"
        and type(getattr(type(owner), name, None)) is types.FunctionType
        and hasattr(owner.python_type, name)
    ):
        return types.MethodType(types.MethodType(call_by_name, name), owner)
    return ABSENT


def special(trace: Trace, owner: Value, name: str) -> Value:
    """Bind a special method, which Python looks for in the class alone. It may be ABSENT."""
    if (method := symbolic_method(owner, name)) is not ABSENT:
        return method
    cls = class_of(owner)
    found = find_in_class(trace, cls, name)
    if found is ABSENT:
        return ABSENT
    if type(found) in _METHODS:
        return method_of(found, owner)
    return bind_to(trace, found, owner, cls)


def missing(owner: Value, name: str) -> Raised:
    if isinstance(owner, types.ModuleType | type):
        kind = "type object" if isinstance(owner, type) else "module"
        described = f"{kind} '{owner.__name__}'"
    else:
        described = f"'{class_of(owner).__name__}' object"
    return Raised(AttributeError(f"{described} has no attribute '{name}'", name=name))
