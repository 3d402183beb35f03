"""Frames as plain data, and the positions at which compiled segments start and end."""

import builtins
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType

from paddlefx.frontend.tracer.interpreter.bytecode import Code, Instruction
from paddlefx.frontend.tracer.interpreter.values import (
    ABSENT,
    NULL,
    Arguments,
    Keywords,
    Raised,
    Value,
)
from paddlefx.paddle_dialect.support.errors import Origin


@dataclass(slots=True, eq=False)
class Frame:
    code: Code
    globals: dict[str, Value]
    locals: list[Value]
    stack: list[Value] = field(default_factory=list)
    counter: int = 0
    """The index of the next instruction."""

    handling: BaseException | None = None
    """The exception whose `except` or `finally` block this frame is in."""

    step: int = 0
    """How many instructions the tracer had run when this frame's current one began."""

    layer: str | None = None
    """The path of the layer whose `forward` this is."""

    is_resumed: bool = False
    """It was already running when the present segment began."""

    @property
    def current(self) -> Instruction:
        """The instruction that is running, or that the frame is suspended in."""
        return self.code.instructions[max(self.counter - 1, 0)]

    @property
    def origin(self) -> Origin:
        return Origin(self.code.original.co_filename, self.current.line)

    @property
    def builtins(self) -> dict[str, Value]:
        names: Value = self.globals.get("__builtins__", builtins)
        return names if isinstance(names, dict) else names.__dict__

    def pop(self, count: int) -> list[Value]:
        """Remove and return the top of the stack, deepest value first."""
        start = len(self.stack) - count
        values = self.stack[start:]
        del self.stack[start:]
        return values


@dataclass(frozen=True, slots=True)
class FrameLayout:
    """A frame without its values."""

    code: Code
    globals: dict[str, Value] = field(compare=False)
    globals_id: int
    counter: int
    filled: tuple[bool, ...]
    """Which of the locals, and then of the stack's slots, hold a value."""

    layer: str | None


Position = tuple[FrameLayout, ...]
"""Where a call stands, outermost frame first. Its values travel beside it, as a list of slots."""


def flatten_frames(frames: Sequence[Frame]) -> tuple[Position, list[Value]]:
    layouts, slots = [], []
    for frame in frames:
        values = frame.locals + frame.stack
        filled = tuple([value is not NULL for value in values])
        layouts.append(
            FrameLayout(
                frame.code, frame.globals, id(frame.globals), frame.counter, filled, frame.layer
            )
        )
        slots += [value for value in values if value is not NULL]
    return tuple(layouts), slots


def unflatten_frames(
    position: Position, slots: Sequence[Value], root: Frame | None = None
) -> list[Frame]:
    """If a `root` is given, it becomes the outermost frame again."""
    frames: list[Frame] = []
    remaining = iter(slots)
    for layout in position:
        values = [next(remaining) if filled else NULL for filled in layout.filled]
        count = len(layout.code.variables)
        frame = root if root and not frames else Frame(layout.code, layout.globals, [])
        frame.locals, frame.stack = values[:count], values[count:]
        frame.counter, frame.layer, frame.is_resumed = layout.counter, layout.layer, True
        frames.append(frame)
    return frames


def slot_names(position: Position) -> Iterator[str]:
    for layout in position:
        variables = layout.code.variables
        unnamed = f"a value on line {layout.code.instructions[layout.counter - 1].line}"
        for index, filled in enumerate(layout.filled):
            if filled:
                yield variables[index] if index < len(variables) else unnamed


ENTRY_CODE = compile("", "<compiled call>", "exec")


def entry_position(names: Sequence[str], keywords: tuple[str, ...]) -> Position:
    """The position before a call, whose slots are the callee and its arguments, with `names`."""
    instructions = [
        Instruction("LOAD_CONST", NULL),
        *(Instruction("LOAD_FAST_AND_CLEAR", slot) for slot in range(len(names))),
        Instruction("CALL", (len(names) - 1, keywords)),
        Instruction("RETURN_VALUE", None),
    ]
    frame = Frame(Code(ENTRY_CODE, instructions, names), globals(), [None] * len(names))
    return flatten_frames([frame])[0]


def bind(
    code: CodeType, args: Arguments, kwargs: Keywords, default: Callable[[int], Value]
) -> list[Value]:
    """Give each parameter its value. `default` takes a parameter's index, and may give ABSENT."""
    positional = code.co_argcount
    named = positional + code.co_kwonlyargcount
    values = list(args[:positional])
    values += [NULL] * (named - len(values))
    if code.co_flags & inspect.CO_VARARGS:
        values.append(tuple(args[positional:]))
    elif len(args) > positional:
        raise _bad_call(code, f"takes {positional} positional arguments but got {len(args)}")
    extra: dict[str, Value] = {}
    by_keyword = code.co_varnames[code.co_posonlyargcount : named]
    for name, value in kwargs.items():
        if name not in by_keyword:
            extra[name] = value
        elif values[index := code.co_varnames.index(name)] is NULL:
            values[index] = value
        else:
            raise _bad_call(code, f"got multiple values for argument '{name}'")
    if code.co_flags & inspect.CO_VARKEYWORDS:
        values.append(extra)
    elif extra:
        raise _bad_call(code, f"got an unexpected keyword argument '{next(iter(extra))}'")
    for index in range(named):
        if values[index] is NULL:
            values[index] = default(index)
            if values[index] is ABSENT:
                raise _bad_call(code, f"missing required argument '{code.co_varnames[index]}'")
    return values


def _bad_call(code: CodeType, problem: str) -> Raised:
    return Raised(TypeError(f"{code.co_qualname}() {problem}"))
