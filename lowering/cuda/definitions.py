"""Turns a kernel's text into a function of Triton's, to compile or to interpret."""

import hashlib
import linecache
from typing import Any

from paddlefx.lowering.cuda.launches import KernelSource


def define(source: KernelSource, **names: object) -> Any:
    """`names` has jit, tl, libdevice, cast, dot, reduce and associative_scan."""
    # Triton reads a function's source.
    file = f"<paddlefx kernel {hashlib.sha256(source.text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(source.text), None, source.text.splitlines(keepends=True), file
    namespace = {"__name__": "paddlefx_kernel", **names}
    exec(compile(source.text, file, "exec"), namespace)
    return namespace[source.name]
