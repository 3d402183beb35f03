import os
import signal

import numpy as np
import pytest

import differential
import guard_pages
from native_harness import Case, randn
from paddlefx.lowering.native.loops.buffers import Temporary
from paddlefx.paddle_dialect import ops
from processes import exit_code


@pytest.mark.parametrize("seed", range(100))
def test_back_ends_agree_before_and_after_passes(seed, monkeypatch):
    guard_pages.install(monkeypatch)
    differential.check(seed)


@pytest.mark.parametrize(("missing", "expected"), [(0, 0), (4, -signal.SIGSEGV)])
def test_guard_pages_catch_a_temporary_that_is_one_element_short(missing, expected, monkeypatch):
    case = Case(lambda _, x: ops.matmul(ops.matmul(x, x), x), randn(7, 7))
    case.routine = guard_pages.GuardedRoutine(case.lowered)
    monkeypatch.setattr(Temporary, "bytes", property(lambda self: 4 * self.count - missing))

    def run():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        [x], [result] = case.inputs, case.run()
        np.testing.assert_allclose(result, x @ x @ x, atol=1e-4)

    assert exit_code(run) == expected
