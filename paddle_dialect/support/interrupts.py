"""Exceptions that come from outside the running code, which no recovery may swallow.

A signal handler can raise any type at any instruction. So code that takes an exception for a
failure of its own first calls `propagate_interrupt`.
"""

import contextlib
import inspect
import itertools
import signal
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
