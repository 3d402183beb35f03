"""Tells a person at a terminal that a long compilation is getting on."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 1.0


def with_progress(kernels: Sequence[T]) -> Iterator[T]:
    """Yield each kernel. The count appears only once it takes long, and is wiped afterwards."""
    start, line = time.monotonic(), ""
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    try:
        for number, kernel in enumerate(kernels, 1):
            if is_watched and time.monotonic() - start >= PATIENCE_SECONDS:
                line = f"paddlefx: compiling kernel {number} of {len(kernels)}"
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
            yield kernel
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
