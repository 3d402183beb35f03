"""Generators whose frames are interpreted."""

from typing import Self

from paddlefx.frontend.tracer.interpreter.frames import Frame
from paddlefx.frontend.tracer.interpreter.machine import Machine
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Raised, Value


class Generator:
    """Its methods raise Raised. Only `__next__`, which C iterators call, raises StopIteration."""

    def __init__(self, machine: Machine, frame: Frame) -> None:
        self.machine = machine
        self.frame: Frame | None = frame
        """None once the generator has finished."""

    @property
    def has_cleanup(self) -> bool:
        """Whether closing it now could run any of its code."""
        frame = self.frame
        if frame is None or not frame.counter:
            return False
        delegate = frame.stack[-1] if _delegation_end(frame) is not None else None
        if isinstance(delegate, Generator) and delegate.has_cleanup:
            return True
        handler = frame.current.handler
        while handler and (first := frame.code.instructions[handler.target]).name == "RERAISE":
            handler = first.handler
        return handler is not None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Value:
        try:
            return self.send(None)
        except Raised as raised:
            if isinstance(raised.exception, StopIteration):
                raise raised.exception from None
            raise

    def send(self, value: Value) -> Value:
        frame = self._suspended()
        if frame is None:
            raise Raised(StopIteration())
        if frame.counter:
            frame.stack.append(value)
        elif value is not None:
            raise Raised(TypeError("can't send non-None value to a just-started generator"))
        return self._resume(frame)

    def throw(self, exception: BaseException) -> Value:
        frame = self._suspended()
        if frame is None or not frame.counter:
            self.frame = None
            raise Raised(exception)
        end = _delegation_end(frame)
        if end is not None:
            try:
                return self._throw_into(frame.stack[-1], exception)
            except Raised as raised:
                exception = raised.exception
            if isinstance(exception, StopIteration):
                frame.stack[-1], frame.counter = exception.value, end
                return self._resume(frame)
        frame.stack.append(None)
        return self._resume(frame, Raised(exception))

    def close(self) -> None:
        try:
            self.throw(GeneratorExit())
        except Raised as raised:
            if not isinstance(raised.exception, GeneratorExit | StopIteration):
                raise
        else:
            raise Raised(RuntimeError("generator ignored GeneratorExit"))

    def _suspended(self) -> Frame | None:
        if self.frame in self.machine.frames:
            raise Raised(ValueError("generator already executing"))
        return self.frame

    def _throw_into(self, delegate: Value, exception: BaseException) -> Value:
        closing = isinstance(exception, GeneratorExit)
        method = self.machine.call(getattr, delegate, "close" if closing else "throw", ABSENT)
        if method is not ABSENT:
            if not closing:
                return self.machine.call(method, exception)
            self.machine.call(method)
        raise Raised(exception)

    def _resume(self, frame: Frame, thrown: Raised | None = None) -> Value:
        try:
            result = self.machine.run_nested(frame, thrown)
        except Raised as raised:
            self.frame = None
            if isinstance(raised.exception, StopIteration):
                error = RuntimeError("generator raised StopIteration")
                error.__cause__ = raised.exception
                raise Raised(error) from None
            raise
        if frame.current.name == "YIELD_VALUE":
            return result
        self.frame = None
        raise Raised(StopIteration() if result is None else StopIteration(result))


def _delegation_end(frame: Frame) -> int | None:
    """If the frame is suspended in a `yield from`, where it goes on when the delegate ends."""
    before = frame.code.instructions[frame.counter - 2]
    return before.argument if before.name == "SEND" else None
