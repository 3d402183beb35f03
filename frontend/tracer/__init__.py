"""The bytecode tracer: runs Python as compiled segments, with real steps at graph breaks.

`bytecode`, `frames`, `instructions` and `machine` are an interpreter for CPython. `eager` runs it
for real, and `trace` runs it on a `heap` that records reads as guards and holds writes back.
`segments` turns a trace into one generated function, and `cache` strings those together.
"""

from paddlefx.frontend.tracer.builtins import framework, functions, layers, stdlib  # noqa: F401 (this enters their rules)
from paddlefx.frontend.tracer.cache.dispatch import Cache, Recompilation, run_eagerly
from paddlefx.frontend.tracer.cache.segments import Break, GraphBreakError, Segment, TraceOptions
from paddlefx.frontend.tracer.hook import FrameHook
from paddlefx.frontend.tracer.standalone import capture

__all__ = [
    "Break",
    "Cache",
    "FrameHook",
    "GraphBreakError",
    "Recompilation",
    "Segment",
    "TraceOptions",
    "capture",
    "run_eagerly",
]
