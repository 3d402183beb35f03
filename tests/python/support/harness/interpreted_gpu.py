"""The cuda back end in Triton's interpreter, with inaccessible pages round every buffer.

Each kernel runs twice: with its buffers ending at such a page, and starting at one. The arena
starts each call as junk. `pytest --gpu` uses the real card instead.
"""

import ctypes

import numpy as np

from harness.native_harness import guarded
from paddlefx.lowering import linalg
from paddlefx.lowering.cuda import backend
from paddlefx.lowering.cuda.binaries import compile_kernels
from paddlefx.lowering.cuda.runtime import routine
from paddlefx.lowering.cuda.runtime.interpreter import InterpretedGpu, interpret
from paddlefx.lowering.cuda.runtime.plan import Plan
from paddlefx.lowering.cuda.target import Card, Precision
from paddlefx.lowering.host.arrays import ARRAYS
from paddlefx.lowering.loops.buffers import Buffer
from paddlefx.paddle_dialect.sizes.expressions import evaluate


def install(monkeypatch, capability=None):
    """With a `capability`, every kernel is also compiled for it."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(InterpretedGpu, "card", Card(90, multiprocessors=2))  # with real blocks
    monkeypatch.setattr(routine, "Plan", GuardedPlan)
    monkeypatch.setattr(GuardedPlan, "capability", capability)


def on_cuda(case, precision=None):
    """Compile a `native_harness.Case` for the cuda back end."""
    case.routine = backend.compile_routine(linalg.lower(case.graph), Precision(precision), ARRAYS)
    return case


class GuardedPlan(Plan):
    capability = None

    def __init__(self, program, values, staged):
        super().__init__(program, values, staged)
        self._sizes = dict(zip(program.symbols, values, strict=True))
        if self.capability:
            compile_kernels(program.kernels, Card(self.capability, 1))

    def bind(self, arena, *addresses):
        super().bind(arena, *addresses)
        ctypes.memset(arena, 0xFF, self.arena_bytes)

    def run(self, gpu):
        for sized, call in zip(self.launches, self.calls, strict=True):
            target = sized.launch.stage.targets[0].buffer
            operands = enumerate(sized.variant.operands)
            buffers = {word: x for word, x in operands if isinstance(x, Buffer)}
            if target in self.offsets:
                self._run_guarded(call, buffers, target)
            else:  # the caller's own memory, of which a strided copy may use only a part
                gpu.launch(call)

    def _run_guarded(self, call, buffers, target):
        words = call.words.tolist()
        before = {
            word: ctypes.string_at(words[word], evaluate(buffer.bytes, self._sizes))
            for word, buffer in buffers.items()
        }
        outcomes = []
        for at_end in (True, False):
            blocks = {word: guarded([len(x)], np.uint8, at_end) for word, x in before.items()}
            for word, block in blocks.items():
                block[:] = np.frombuffer(before[word], np.uint8)
            moved = [blocks[n].ctypes.data if n in blocks else x for n, x in enumerate(words)]
            interpret(call.kernel.source, call.programs, moved)
            outcomes.append({word: block.tobytes() for word, block in blocks.items()})
        assert outcomes[0] == outcomes[1], "what lies beside a buffer reached a result"
        for word, content in outcomes[0].items():
            assert buffers[word] is target or content == before[word], "an operand was written"
            if buffers[word] is target:
                ctypes.memmove(words[word], content, len(content))
