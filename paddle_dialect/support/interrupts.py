"""Exceptions that come from outside the running code, which no recovery may swallow.

A signal handler can raise any type at any instruction. So code that takes an exception for a
failure of its own first calls `propagate_interrupt`.
"""

import contextlib
import inspect
import itertools
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType


def is_interrupt(error: BaseException) -> bool:
    if isinstance(error, TimeoutError) or not isinstance(error, Exception):
        return True
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(itertools.starmap(_handles_signal, itertools.pairwise(frames)))


def propagate_interrupt(error: BaseException) -> None:
    if is_interrupt(error):
        raise error


@contextlib.contextmanager
def tolerating(*failures: type[Exception]) -> Iterator[None]:
    """`contextlib.suppress`, except for interrupts."""
    try:
        yield
    except failures as error:
        propagate_interrupt(error)


@contextlib.contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Python drops an exception that is raised in a finalizer. Raise it when the block ends."""
    if threading.current_thread() is not threading.main_thread():  # which alone handles signals
        yield
        return
    report, dropped = sys.unraisablehook, list[BaseException]()

    def keep(event: "sys.UnraisableHookArgs") -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and event.exc_value is not None and is_interrupt(event.exc_value):
            dropped.append(event.exc_value)
        else:
            report(event)

    try:
        sys.unraisablehook = keep
        yield
    finally:
        if sys.unraisablehook is keep:
            sys.unraisablehook = report
        if dropped:
            raise dropped[0]


def _handles_signal(caller: FrameType, frame: FrameType) -> bool:
    """A handler is given the frame that it interrupted, though it may delete that argument."""
    _, variadic, _, variables = inspect.getargvalues(frame)
    rest = variables.get(variadic or "")
    if any(
        value is caller for value in (*variables.values(), *(rest if type(rest) is tuple else ()))
    ):
        return True
    is_short_of_arguments = any(
        name not in variables for name in inspect.getargs(frame.f_code).args
    )
    handlers = map(signal.getsignal, signal.valid_signals()) if is_short_of_arguments else ()
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)
