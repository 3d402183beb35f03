"""Functions of the standard library that touch state outside the call, and need no break."""

import builtins
import logging
import re
import sys
import warnings
import weakref

from paddlefx.frontend.tracer.builtins.calls import call_pure
from paddlefx.frontend.tracer.builtins.models import model
from paddlefx.frontend.tracer.guards import kinds
from paddlefx.frontend.tracer.guards.heap import Deferred
from paddlefx.frontend.tracer.interpreter import primitives
from paddlefx.frontend.tracer.interpreter.eager import caller_at
from paddlefx.frontend.tracer.interpreter.values import Arguments, Keywords, Raised, Value
from paddlefx.frontend.tracer.tensors import GraphBreak
from paddlefx.frontend.tracer.trace import Trace


@model(__import__)
def _import(trace: Trace, name: str, names: Value = None, *rest: Value) -> Value:
    """Importing again does nothing, so it may as well happen while tracing."""
    return trace.native(__import__, name, names, *rest)


@model(vars(builtins)["__build_class__"])
def _build_class(trace: Trace, body: Value, name: str, *bases: Value, **options: Value) -> Value:
    """Paddle's recurrent cells define a small helper class on every call."""
    if not trace.in_library or body.__closure__ or bases or options:
        raise GraphBreak("a class is defined", "define it outside the compiled function")
    return trace.native(builtins.__build_class__, body, name)


def constant_call(
    trace: Trace, function: Value, owner: Value, args: Arguments, kwargs: Keywords
) -> tuple[Arguments, Keywords]:
    """Guard that a method is called on this very object, and return its arguments as constants."""
    heap = trace.heap
    external, constants = heap.find(owner), [heap.key(value) for value in args]
    options = {name: heap.key(value) for name, value in kwargs.items()}
    keys = [*constants, *options.values()]
    if external is None or not all(kinds.is_constant(k) or kinds.is_definition(k) for k in keys):
        raise GraphBreak(f"{function.__qualname__}() is called on something that is not constant")
    heap.guards.require_identity(external.source, owner)
    return constants, options


def ask(trace: Trace, function: Value, owner: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Call a method of a long-lived object that has no effect, and guard on its result."""
    constants, options = constant_call(trace, function, owner, args, kwargs)
    return trace.native(trace.heap.query, function, owner, *constants, **options)


@model(logging.Logger.isEnabledFor)
def _is_logging(trace: Trace, logger: Value, level: Value) -> Value:
    return ask(trace, logging.Logger.isEnabledFor, logger, level)


@model(weakref.ref.__call__)
def _follow(trace: Trace, reference: Value) -> Value:
    external = trace.heap.objects[id(reference)]
    return trace.heap.read(reference(), external.source.then("()"))


@model(sys.getrecursionlimit)
def _recursion_limit(trace: Trace) -> Value:
    return trace.heap.query(sys.getrecursionlimit)


@model(sys.exception)
def _exception(trace: Trace) -> Value:
    return trace.heap.query(sys.exception) if trace.handling is None else trace.handling


@model(primitives.reraise)
def _reraise(trace: Trace) -> None:
    if trace.heap.query(sys.exception) is None:
        raise Raised(RuntimeError("No active exception to reraise"))
    raise GraphBreak("the caller's exception is raised again", raises=True)


@model(sys.exc_info)
def _exception_info(trace: Trace) -> Value:
    if _exception(trace) is not None:
        raise GraphBreak("an exception's traceback is read")
    return None, None, None


def _declare_pure(function: Value) -> None:
    model(function)(lambda trace, /, *args, **kwargs: call_pure(trace, function, args, kwargs))


for _function in (re.compile, re.findall, re.fullmatch, re.match, re.search, re.split, re.sub):
    _declare_pure(_function)


def _declare_filtering(function: Value) -> None:
    """Warnings are deferred, so changes to their filters are deferred too, in order."""

    @model(function)
    def defer(trace: Trace, /, *args: Value, **kwargs: Value) -> None:
        operands = [*args, *map(trace.heap.settle, kwargs.values())]
        if any(isinstance(operand, str) and operand == "error" for operand in operands):
            raise GraphBreak("warnings are turned into errors")
        if function is warnings.catch_warnings.__enter__ and not _only_saves(trace, args[0]):
            raise GraphBreak("warnings are recorded, or turned into errors")
        trace.deferred.append(Deferred(caller_at(trace.frames[-1]), (function, args, kwargs)))


def _only_saves(trace: Trace, catcher: Value) -> bool:
    return not trace.heap.find(catcher) and not catcher._record and catcher._filter is None


_declare_filtering(warnings.catch_warnings.__enter__)
_declare_filtering(warnings.catch_warnings.__exit__)
_declare_filtering(warnings.filterwarnings)
_declare_filtering(warnings.simplefilter)


def _is_an_error(text: str, category: type, module: str) -> bool:
    for action, pattern, base, modules, _line in warnings.filters:
        is_here = modules is None or re.match(modules, module)
        if issubclass(category, base) and is_here and (pattern is None or pattern.match(text)):
            return action == "error"
    return False


@model(warnings.warn)
def _warn(
    trace: Trace, message: Value, category: Value = None, stacklevel: Value = 1, **_: Value
) -> None:
    """Paddle warns on common paths, such as training a batch norm. That can wait for the graph."""
    heap = trace.heap
    frame = trace.frames[-min(max(heap.key(stacklevel), 1), len(trace.frames))]
    is_instance = isinstance(message, Warning)
    kind = type(message) if is_instance else heap.settle(category) or UserWarning
    text, module = trace.call(str, message), frame.globals.get("__name__", "")
    if heap.query(_is_an_error, heap.settle(text), kind, module):
        raise GraphBreak(f"{kind.__name__} is raised", raises=True)
    trace.deferred.append(Deferred(caller_at(frame), (warnings.warn, (message, kind), {})))
