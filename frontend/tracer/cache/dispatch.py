"""Runs a call as a chain of cached segments, tracing the ones that are missing."""

import collections
import inspect
import os
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import paddle
from paddle.base.dygraph.base import in_to_static_mode

from paddlefx.frontend.tracer.builtins.models import model
from paddlefx.frontend.tracer.cache.segments import (
    GraphBreakError,
    GraphFailed,
    Segment,
    TraceOptions,
    trace_segment,
)
from paddlefx.frontend.tracer.guards.history import History, LayerNames
from paddlefx.frontend.tracer.interpreter.eager import EagerMachine, unwrapped
from paddlefx.frontend.tracer.interpreter.frames import (
    Frame,
    Position,
    entry_position,
    flatten_frames,
    unflatten_frames,
)
from paddlefx.frontend.tracer.interpreter.values import Arguments, Value
from paddlefx.frontend.tracer.tensors import GraphBreak
from paddlefx.frontend.tracer.trace import Trace
from paddlefx.paddle_dialect.support.collector import collector_paused
from paddlefx.paddle_dialect.support.errors import (
    BackendRaised,
    CompileError,
    Origin,
    PaddlefxError,
    ParameterRetyped,
)
from paddlefx.paddle_dialect.support.stats import COUNTERS

MOST_SEGMENTS = 24
"""How many variants are kept for one position."""

_MOST_SITES = 2048
_MOST_ATTEMPTS = 5
_CHECKS = (ValueError, IndexError, ArithmeticError, OSError)

_tracing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_tracing.acquire, after_in_parent=_tracing.release, after_in_child=_tracing.release
    )


@dataclass(frozen=True)
class Recompilation:
    origin: Origin
    reason: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


@dataclass(eq=False)
class _Site:
    position: Position
    origin: Origin
    history: History
    segments: tuple[Segment, ...] = ()
    """The one that ran last comes first. The tuple is replaced, so readers need no lock."""

    is_closed: bool = False
    """Nothing more is traced here: a call that fails every segment's guards runs eagerly."""

    def discard(self, segment: Segment) -> None:
        with _tracing:
            self.segments = tuple(other for other in self.segments if other is not segment)

    def promote(self, segment: Segment) -> None:
        if _tracing.acquire(blocking=False):
            self.segments = tuple(sorted(self.segments, key=lambda other: other is not segment))
            _tracing.release()

    def eagerly(self, slots: Arguments, root: Frame | None) -> EagerMachine:
        return EagerMachine(unflatten_frames(self.position, slots, root))

    def run(self, slots: Arguments) -> tuple[Segment, Arguments] | None:
        for rank, segment in enumerate(self.segments):
            try:
                results = segment.run(slots)
            except GraphFailed as failure:
                if not isinstance(failure.__cause__, ParameterRetyped):
                    failure.args = (segment,)
                    raise
                self.discard(segment)
                continue
            if results is not None:
                if rank:
                    self.promote(segment)
                return segment, results
        return None


class Cache:
    """The segments of one compiled function. It holds neither the function nor any tensor."""

    def __init__(self, options: TraceOptions) -> None:
        self.recompilations: collections.deque[Recompilation] = collections.deque(maxlen=100)
        self.options = options
        self._sites: dict[object, _Site] = {}
        self._layer_names = LayerNames()
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[type["Cache"], tuple[TraceOptions]]:
        """A copy of a compiled layer has weights of its own, so it starts afresh."""
        return Cache, (self.options,)

    @property
    def segments(self) -> Iterator[Segment]:
        for site in list(self._sites.values()):
            yield from reversed(site.segments)

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        key = (len(args), *kwargs)
        site = self._sites.get(key) or self._entry(key, function, len(args), tuple(kwargs))
        return self._run(site, (function, *args, *kwargs.values()))

    def _resume(self, frame: Frame) -> Value:
        """Run a generator that compiled code made, up to its next `yield`."""
        site, slots = self._site_of([frame])
        frame.counter = 0  # It is suspended again only if it gets to that `yield`.
        return self._run(site, slots, frame)

    def _run(self, site: _Site, slots: Arguments, root: Frame | None = None) -> Value:
        while True:
            try:
                hit = site.run(slots)
                ran = hit or self._trace_and_run(site, slots)
            except GraphFailed as failure:
                failed = failure
                break
            except BaseException as error:  # An interrupt, say. The user's `finally` must run.
                return unwrapped(site.eagerly(slots, root).throw, error)
            if ran is None:
                return unwrapped(site.eagerly(slots, root).run)
            segment, slots = ran
            if segment.end is None:
                return slots[0]
            machine = EagerMachine(unflatten_frames(segment.end, slots, root))
            result = unwrapped(machine.run if segment.finishes_eagerly else machine.step)
            self._check_raised(site, segment, machine, is_fresh=hit is None)
            if not machine.frames:
                return result
            site, slots = self._site_of(machine.frames)
        return self._recover(site, site.eagerly(slots, root), failed)

    def _site_of(self, frames: list[Frame]) -> tuple[_Site, Arguments]:
        position, slots = flatten_frames(frames)
        site = self._sites.get(position) or self._add_site(position, position, frames[-1].origin)
        return site, slots

    def _entry(self, key: object, function: Value, count: int, keywords: tuple[str, ...]) -> _Site:
        names, origin = signature_of(function, count)
        return self._add_site(key, entry_position([*names, *keywords], keywords), origin)

    def _add_site(self, key: object, position: Position, origin: Origin) -> _Site:
        history = History(may_break=not self.options.full_graph, layer_names=self._layer_names)
        site = _Site(position, origin, history)
        if len(self._sites) < _MOST_SITES:
            return self._sites.setdefault(key, site)
        site.is_closed = not self.options.full_graph
        self._warn_once(
            "limit", site, "this is entered or resumed in too many ways to keep them all"
        )
        return site

    def _trace_and_run(self, site: _Site, slots: Arguments) -> tuple[Segment, Arguments] | None:
        """Return None if this call is to go on eagerly."""
        if site.is_closed or not paddle.in_dynamic_mode() or in_to_static_mode():
            return None
        for _attempt in range(_MOST_ATTEMPTS):  # Another thread may change what a trace has read.
            with _tracing:
                if not any(segment.accepts(slots) for segment in site.segments):
                    self._trace(site, slots)
            if (ran := site.run(slots)) or site.is_closed:
                return ran
        site.is_closed = not self.options.full_graph
        self._fail(site, RuntimeError("its guards refuse the call that they were made for"))
        return None

    @collector_paused()
    def _trace(self, site: _Site, slots: Arguments) -> None:
        kept = [segment for segment in site.segments if not segment.has_expired]
        COUNTERS.traces += 1
        try:
            segment = self._trace_segment(site, slots, kept)
        except GraphBreakError:
            raise
        except Exception as error:
            site.is_closed = not self.options.full_graph
            return self._fail(site, error)
        if site.segments:
            reason = segment.differs_from(site.segments[0], slots)
            self.recompilations.append(Recompilation(site.origin, reason))
        if segment.cause and segment.cause.keeps_changing:
            self._warn_once("limit", site, f"{segment.cause}. That step now runs eagerly")
        site.segments = (segment, *kept)[:MOST_SEGMENTS]
        if len(site.segments) == MOST_SEGMENTS:
            site.is_closed = not self.options.full_graph
            fate = "New cases now run eagerly" if site.is_closed else "Old graphs are now dropped"
            self._warn_once("limit", site, f"this keeps recompiling: {reason}. {fate}")

    def _trace_segment(self, site: _Site, slots: Arguments, earlier: list[Segment]) -> Segment:
        rest = self.options, earlier, self._resume
        try:
            return trace_segment(site.position, slots, site.history, *rest)
        except GraphBreakError:
            if not site.history.has_generalized:
                raise
        # The break may be due to a value that we made symbolic. One more graph is better than none.
        return trace_segment(site.position, slots, History(layer_names=self._layer_names), *rest)

    def _fail(self, site: _Site, error: BaseException, part: str = "the tracer") -> None:
        message = f"{part} failed: {error!r}"
        if self.options.full_graph:
            raise CompileError(message, site.origin) from error
        self._warn_once("failure", site, f"{message}. This runs eagerly")

    def _warn_once(self, topic: str, site: _Site, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            text = f"paddlefx: {message}."
            warnings.warn_explicit(text, RuntimeWarning, site.origin.file, site.origin.line)

    def _check_raised(
        self, site: _Site, segment: Segment, machine: EagerMachine, *, is_fresh: bool
    ) -> None:
        """Handle a step that was expected to raise out of the call, but did not."""
        if not (segment.cause and segment.cause.raises):
            return
        if self.options.full_graph or not (machine.has_raised or is_fresh):
            site.discard(segment)
        if self.options.full_graph and is_fresh:
            raise GraphBreakError(segment.cause)

    def _recover(self, site: _Site, machine: EagerMachine, failure: GraphFailed) -> Value:
        """A check in the graph failed. Eager code raises the same, at the right line and moment."""
        fault, (segment,) = failure.__cause__ or failure, failure.args
        if isinstance(fault, BackendRaised):
            raise fault.__cause__ or fault
        if isinstance(fault, PaddlefxError) and not isinstance(fault, ValueError):
            raise fault
        if segment.recording.is_stricter_than_eager:
            raise fault
        result = unwrapped(machine.run)
        if not isinstance(fault, _CHECKS):  # For those, a handler of the user's may have run.
            self._fail(site, fault, "a compiled graph")
        return result


def signature_of(function: Value, count: int) -> tuple[list[str], Origin]:
    """Name a callee and its positional arguments as its own code does, and say where it is."""
    is_layer = isinstance(function, paddle.nn.Layer)
    target = function.forward if is_layer else function
    code = getattr(inspect.unwrap(target), "__code__", None)
    if code is None:
        names, origin = [], Origin("<compiled function>")
    else:
        names = list(code.co_varnames[inspect.ismethod(target) : code.co_argcount])
        origin = Origin(code.co_filename, code.co_firstlineno)
    names += [f"args[{index}]" for index in range(count - len(names))]
    return ["self" if is_layer else "function", *names[:count]], origin


def run_eagerly(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Make a call that the tracer never looks into."""
    return function(*args, **kwargs)


@model(run_eagerly, settles=False)
def _stay_out(trace: Trace, /, *args: Value, **kwargs: Value) -> None:
    raise GraphBreak("a function marked with paddlefx.disable is called")


@model(Cache.call, settles=False)
def _inline(trace: Trace, _: Value, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """A compiled function that another one calls becomes part of the caller's graph."""
    return trace.begin(function, args, kwargs)
