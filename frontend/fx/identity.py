"""A proxy cannot intercept `is`, so such tests are read from the code of each function called."""

import dis
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

from paddle.nn import Layer

from paddlefx.frontend.fx.patching import is_library


class IdentityTest(NamedTuple):
    variable: str
    constant: bool | None
    is_of_mode: bool
    """It tests the variable's `training`, and not the variable."""


@contextmanager
def noting_identity_tests(note: Callable[[object, bool | None], None]) -> Iterator[None]:
    """`note` gets each argument that its callee may compare with None, True or False by `is`."""
    tests_in = functools.cache(_tests_in)

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and not is_library(frame.f_globals.get("__name__", "")):
            for variable, constant, is_of_mode in tests_in(frame.f_code):
                value = frame.f_locals.get(variable)
                if not is_of_mode:
                    note(value, constant)
                elif isinstance(value, Layer):
                    note(value.training, constant)

    profiler: Any = sys.getprofile()
    try:
        sys.setprofile(on_event)
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        if not callable(profiler) and hasattr(profiler, "enable"):  # cProfile's, which is in C
            profiler.enable()


def _tests_in(code: CodeType) -> list[IdentityTest]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    tests = []
    for at, load in enumerate(steps[:-2]):
        if "LOAD_FAST" not in load.opname and load.opname != "LOAD_DEREF":
            continue
        # Since Python 3.13, one instruction may name two variables.
        variable = load.argval if isinstance(load.argval, str) else load.argval[-1]
        is_of_mode = (steps[at + 1].opname, steps[at + 1].argval) == ("LOAD_ATTR", "training")
        second, *_ = following = steps[at + 1 + is_of_mode : at + 3 + is_of_mode]
        is_singleton = second.opname == "LOAD_CONST" and isinstance(second.argval, bool | None)
        if second.opname.endswith("_NONE"):
            tests.append(IdentityTest(variable, None, is_of_mode))
        elif is_singleton and following[-1].opname == "IS_OP":
            tests.append(IdentityTest(variable, second.argval, is_of_mode))
    return tests
