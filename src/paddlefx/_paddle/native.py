"""Checks of memory that run in native code where llvmlite is installed."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

from paddlefx.lowering.host.checksums import Checksums, PortableChecksums

WatchWords: TypeAlias = Callable[[Mapping[int, int]], Callable[[], bool]]
"""From the value at each address, makes a test of whether memory still holds them."""


@functools.cache
def native_word_watch() -> WatchWords | None:
    try:
        from paddlefx.lowering.llvm.words import watch_words
    except ImportError:
        return None
    return watch_words


@functools.cache
def host_checksums() -> Checksums:
    try:
        from paddlefx.lowering.cpu.runtime.checksums import NativeChecksums
    except ImportError:
        return PortableChecksums()
    return NativeChecksums()
