"""What tensors mean to the bytecode tracer.

The tracer interprets all Python, Paddle's own included, and brings every call that ends in Paddle's
C code to a `Recorder`:

    recorder = Recorder(evaluate)
    x = recorder.input(real, "x", dynamic={0})
    if handles(fn):
        y = recorder.call(fn, (x,), {})
    recording = recorder.finish([y])
    if recording.accepts([real]):
        (result,) = recording.run(executable, [real])
"""

from paddlefx.frontend.tensors.breaks import GraphBreak
from paddlefx.frontend.tensors.calls import handles
from paddlefx.frontend.tensors.functions import keeps_symbolic
from paddlefx.frontend.tensors.known import Evaluator
from paddlefx.frontend.tensors.numbers import Symbolic, SymbolicInt, specialize
from paddlefx.frontend.tensors.recorder import Recorder
from paddlefx.frontend.tensors.recording import Recording
from paddlefx.frontend.tensors.traced import TracedTensor

__all__ = [
    "Evaluator",
    "GraphBreak",
    "Recorder",
    "Recording",
    "Symbolic",
    "SymbolicInt",
    "TracedTensor",
    "handles",
    "keeps_symbolic",
    "specialize",
]
