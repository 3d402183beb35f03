"""Traces from one position to the next break, and turns that into one generated function."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import paddle

from paddlefx.frontend.tracer.builtins.calls import call_other
from paddlefx.frontend.tracer.cache.compiled import CachedGraph, Runner, compile_once
from paddlefx.frontend.tracer.cache.prologue import generate
from paddlefx.frontend.tracer.cache.reconstruction import Reconstruction
from paddlefx.frontend.tracer.guards.checks import GuardSource
from paddlefx.frontend.tracer.guards.footprints import WatchWords
from paddlefx.frontend.tracer.guards.heap import LazyValue
from paddlefx.frontend.tracer.guards.history import History, Restart, TooManySpecializations
from paddlefx.frontend.tracer.guards.lookahead import require_independence
from paddlefx.frontend.tracer.guards.storage import ContainerHeap
from paddlefx.frontend.tracer.interpreter.eager import Resume
from paddlefx.frontend.tracer.interpreter.frames import (
    Frame,
    Position,
    flatten_frames,
    slot_names,
    unflatten_frames,
)
from paddlefx.frontend.tracer.interpreter.liveness import is_live
from paddlefx.frontend.tracer.interpreter.machine import Paused
from paddlefx.frontend.tracer.interpreter.values import NULL, Arguments, Raised, Value
from paddlefx.frontend.tracer.tensors import GraphBreak, Recorder, Recording, TracedTensor
from paddlefx.frontend.tracer.trace import Trace
from paddlefx.paddle_dialect import Graph
from paddlefx.paddle_dialect.support.errors import Origin, PaddlefxError


@dataclass(frozen=True)
class TraceOptions:
    compile_graph: Callable[[Graph], Runner]
    evaluate: Callable[[Graph, Arguments], list[paddle.Tensor]]
    """Computes the tensors that depend on shapes and constants alone."""

    watch_words: WatchWords | None
    full_graph: bool = False


@dataclass(frozen=True)
class Break:
    """A step that runs for real, between two graphs."""

    origin: Origin
    reason: str
    advice: str
    raises: bool = False
    """The step is expected to raise, which it must do for real."""

    keeps_changing: bool = False

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason} ({self.advice})"


class GraphBreakError(PaddlefxError):
    """A function that was to be one graph is not."""

    def __init__(self, cause: Break) -> None:
        super().__init__(f"graph break: {cause.reason} ({cause.advice})", cause.origin)


class GraphFailed(Exception):
    """A segment's graph raised its `__cause__`, before the segment had any effect."""


class _Generated(Protocol):
    def __call__(self, slots: Arguments, only_inputs: bool = False) -> Arguments | None: ...


@dataclass(eq=False, slots=True)
class Segment:
    run: _Generated
    """Gives None if the guards refuse these slots. Else the result alone, or the slots at `end`."""

    recording: Recording
    compiled: CachedGraph | None
    facts: dict[str, str]
    weights: list[weakref.ref[paddle.Tensor]]
    end: Position | None = None
    cause: Break | None = None
    finishes_eagerly: bool = False

    @property
    def has_expired(self) -> bool:
        return any(weight() is None for weight in self.weights)

    def accepts(self, slots: Arguments) -> bool:
        inputs = self.run(slots, only_inputs=True)
        return inputs is not None and self.recording.accepts(inputs)

    def differs_from(self, earlier: "Segment", slots: Arguments) -> str:
        """Say why an earlier segment refused the slots that this one was traced for."""
        if (inputs := earlier.run(slots, only_inputs=True)) is not None:
            return earlier.recording.mismatch(inputs) or "a parameter changed its type"
        for path, before in earlier.facts.items():
            if (now := self.facts.get(path, before)) != before:
                return f"{path} was {before}, and is now {now}"
        return "other objects are involved"


def _start_trace(
    position: Position, slots: Arguments, heap: ContainerHeap, stop: int | None
) -> Trace:
    lazy = [
        LazyValue(GuardSource((f"slots[{index}]",), heap.guards.unique(name)), value)
        for index, (name, value) in enumerate(zip(slot_names(position), slots, strict=True))
    ]
    frames = unflatten_frames(position, lazy)
    result = _latest_result(frames[-1])
    if type(result) is LazyValue and type(result.real) is float:  # Such as what `.item()` gave.
        heap.history.expect_to_vary(result.source.path)
    return Trace(frames, heap, stop, call_other)


def _latest_result(frame: Frame) -> Value:
    if frame.counter and frame.current.name == "STORE_FAST":
        return frame.locals[frame.current.argument]
    return frame.stack[-1] if frame.stack else None


_MOVE_OUT = "move this step out of the compiled function"
_TEST_FIRST = "test for this case instead of catching it"


def describe_break(trace: Trace, error: GraphBreak | Raised | RecursionError) -> tuple[Break, int]:
    """Say why a trace ended early, and at which step the next attempt must stop."""
    if isinstance(error, Raised):
        reason = f"{type(error.exception).__name__} is raised"
        return Break(trace.raised_in, reason, _TEST_FIRST, raises=True), trace.raised_at
    if isinstance(error, RecursionError):
        return Break(
            trace.origin, "the recursion is too deep to trace", "use a loop"
        ), trace.break_step
    advice = error.advice or (_TEST_FIRST if error.raises else _MOVE_OUT)
    cause = Break(
        trace.origin, error.reason, advice, error.raises, isinstance(error, TooManySpecializations)
    )
    return cause, trace.break_step


def trace_segment(
    position: Position,
    slots: Arguments,
    history: History,
    options: TraceOptions,
    earlier: Sequence[Segment] = (),
    resume: Resume | None = None,
) -> Segment:
    """A trace has no effects, so a break needs no undoing: we trace again, and stop before it."""
    stop: int | None = None
    cause: Break | None = None
    finishes_eagerly = False
    while True:
        heap = ContainerHeap(Recorder(options.evaluate), history)
        trace = _start_trace(position, slots, heap, stop)
        try:
            end, results = _run(trace)
            segment = _generate_segment(
                trace, Reconstruction(trace.heap, resume), results, options, earlier
            )
            if end:
                segment.end, segment.cause, segment.finishes_eagerly = end, cause, finishes_eagerly
            return segment
        except Restart:
            stop, cause, finishes_eagerly = None, None, False
            continue
        except (GraphBreak, Raised, RecursionError) as error:
            cause, step = describe_break(trace, error)
            stop = step if stop is None else max(min(step, stop - 1), 0)
        except _CannotEnd as error:
            if stop == 0:
                raise
            origin = error.origin or (cause.origin if cause else trace.origin)
            cause = Break(origin, error.reason, error.advice or _MOVE_OUT)
            stop, finishes_eagerly = 0 if finishes_eagerly else error.step, True
        if options.full_graph and not cause.raises:
            raise GraphBreakError(cause)


@dataclass
class _CannotEnd(Exception):
    """The trace's last state cannot be made again, so from `step` on the call runs eagerly."""

    reason: str
    advice: str
    step: int = 0
    origin: Origin | None = None


def _run(trace: Trace) -> tuple[Position | None, list[Value]]:
    try:
        return None, [trace.run()]
    except Paused:
        pass
    # A tensor that must be handed back cannot be fused away.
    for frame in trace.frames:
        for slot in range(len(frame.locals)):
            if _is_tensor(frame.locals[slot]) and not is_live(frame, slot):
                frame.locals[slot] = NULL
    return flatten_frames(trace.frames)


def _is_tensor(value: Value) -> bool:
    cls = type(value.real) if type(value) is LazyValue else type(value)
    return issubclass(cls, (TracedTensor, paddle.Tensor))


def _close(
    trace: Trace, reconstruction: Reconstruction, results: list[Value]
) -> tuple[Recording, list[str]]:
    """Return the graph, and the statements that follow it."""
    heap = trace.heap
    try:
        reconstruction.add_calls(trace.deferred)
        returned = reconstruction.expression(tuple(results))
        reconstruction.add_changes()
        recording = heap.recorder.finish(reconstruction.live)
    except GraphBreak as error:
        raise _CannotEnd(error.reason, error.advice) from None
    for generator, step, origin in trace.generators:
        # Python would close it at a moment that only reference counts decide.
        if generator.has_cleanup and not reconstruction.has_built(generator):
            reason = "a generator is dropped inside its try or with block"
            raise _CannotEnd(reason, "exhaust or close it", step, origin)
    heap.require_distinct()
    require_independence(heap)
    return recording, [*reconstruction.statements, f"return {returned}"]


def _generate_segment(
    trace: Trace,
    reconstruction: Reconstruction,
    results: list[Value],
    options: TraceOptions,
    earlier: Sequence[Segment],
) -> Segment:
    heap = trace.heap
    recording, statements = _close(trace, reconstruction, results)
    compiled = None
    if not recording.is_empty:
        known = (segment.compiled for segment in earlier if segment.compiled)
        compiled = compile_once(trace, recording.graph, options.compile_graph, known)
    heap.guards.namespace.update(accepts=recording.accepts, execute=recording.run)
    heap.guards.namespace.update(executable=compiled and compiled.run, GraphFailed=GraphFailed)
    run = generate(heap.guards, heap.inputs, [*_RUN_GRAPH, *statements], options.watch_words)
    return Segment(run, recording, compiled, heap.guards.facts, heap.weights)


_RUN_GRAPH = (
    "if only_inputs: return inputs",
    "if not accepts(inputs): return None",
    "try: live = execute(executable, inputs)",
    "except Exception as error: raise GraphFailed from error",
)
