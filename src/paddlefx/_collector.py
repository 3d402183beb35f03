"""Holds off Python's cycle collector while compiling.

A compilation makes millions of objects that stay alive, and each full collection that they set off
walks all of Paddle as well. That would take a third of the time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
