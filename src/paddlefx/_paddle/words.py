"""Comparing scattered words of memory in native code, which takes llvmlite."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

WatchWords: TypeAlias = Callable[[Mapping[int, int]], Callable[[], bool]]
"""From the value at each address, makes a test of whether memory still holds them."""


@functools.cache
def native_word_watch() -> WatchWords | None:
    try:
        from paddlefx.lowering.llvm.words import watch_words
    except ImportError:
        return None
    return watch_words
