"""Tells whether some scattered words of memory still have their values."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Mapping

from paddlefx.lowering.llvm import jit
from paddlefx.lowering.llvm.function import Function, module_text
from paddlefx.lowering.llvm.target import host_target
from paddlefx.lowering.llvm.values import PTR


def watch_words(words: Mapping[int, int]) -> Callable[[], bool]:
    """A test of whether each address still holds its value.

    It keeps the GIL, and reads no further than the first difference.
    """
    pairs = struct.pack(f"{2 * len(words) + 1}P", *itertools.chain(*words.items()), 0)
    return functools.partial(_compiled(), pairs)


@functools.cache
def _compiled() -> Callable[[bytes], bool]:
    library = jit.load(module_text(_words_hold()), ["words_hold"], host_target())
    library.keep_for_ever()
    return ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)(library.address("words_hold"))


def _words_hold() -> Function:
    """Checks pairs of address and value, up to a zero address."""
    code = Function("words_hold", PTR)
    position = code.variable(0)
    with code.forever():
        pair = code.pointer(code.arguments[0]).at(position.value)
        address, expected = pair.load(), pair.at(1).load()
        with code.when(address.equals(0)):
            code.finish(1)
        with code.when(code.pointer(address).load().differs(expected)):
            code.finish(0)
        position.value += 2
    return code
